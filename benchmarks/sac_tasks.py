"""The tasks that SAC's learning is measured on, and a worker that trains on them.

The worker reads one run from each line of its input and prints that run's episodes. It keeps to
what release 0.1 has, so that it can run that release too.
"""

import contextlib
import dataclasses
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import yaml

from mla_toolkit.mock.scene import Scene, load_scene
from mla_toolkit.mock.task import Outcome, Percept, Task
from mla_toolkit.specs import BehaviorSpec, ObservationSpec


class Case(NamedTuple):
    source: str  # a built-in mock, or a task of Gymnasium's
    steps: int
    hyperparameters: dict[str, Any]
    network: dict[str, Any]


# Every setting that tuning would touch is written, so that no default can help one side.
USUAL = {"learning_rate": 3e-4, "tau": 0.005, "init_entcoef": 0.5, "steps_per_update": 8}
_SMALL = USUAL | {"batch_size": 128}, {"hidden_units": 64, "normalize": True}
_LARGE = USUAL | {"batch_size": 256}, {"hidden_units": 128, "normalize": True}
_KART = {"batch_size": 1024, "buffer_size": 10_240, "steps_per_update": 10, "init_entcoef": 0.01}
_RECALLING = {"hidden_units": 32, "memory": {"sequence_length": 4, "memory_size": 32}}
CASES = {
    "Hopper": Case("Hopper-v5", 80_000, *_LARGE),
    "HalfCheetah": Case("HalfCheetah-v5", 80_000, *_LARGE),
    "Pendulum": Case("Pendulum-v1", 48_000, *_SMALL),
    "CartPole": Case("CartPole-v1", 32_000, *_SMALL),
    "Acrobot": Case("Acrobot-v1", 48_000, *_SMALL),
    "kart": Case("racecar-fixed", 10_000, USUAL | _KART, {"hidden_units": 128}),
    "hybrid": Case("hybrid", 16_000, *_SMALL),
    "masked": Case("masked", 16_000, *_SMALL),
    "memory": Case("memory", 8_000, _SMALL[0], _RECALLING),
}
AGENTS = 8  # of Gymnasium's tasks


class GymTask(Task):
    def __init__(self, world: Any, name: str) -> None:
        super().__init__(world)
        self.env = gymnasium.make(name, disable_env_checker=True)

    def reset(self) -> Percept:
        return Percept([self.env.reset(seed=int(self.world.rng.integers(2**31)))[0]])

    def step(self, continuous: Sequence[float], discrete: Sequence[int]) -> Outcome:
        action = discrete[0] if len(discrete) else np.array(continuous) * self.env.action_space.high
        observation, reward, ended, cut_short, _ = self.env.step(action)
        return Outcome(Percept([observation]), reward, ended or cut_short, cut_short and not ended)


def scene_of(source: str, agents: int = AGENTS) -> Scene:
    if source not in gymnasium.registry:
        return load_scene(source)
    env = gymnasium.make(source)
    space, sensor = env.action_space, ObservationSpec("state", env.observation_space.shape)
    actions = (space.shape[0], ()) if space.shape else (0, (int(space.n),))
    spec = BehaviorSpec((sensor,), *actions)
    return Scene.of("Agent", spec, lambda world: GymTask(world, source), agents)


class Scores:
    """Counts in the game, so that no trainer's own statistics are relied on."""

    def __init__(self, pay: float = 1.0) -> None:
        """The trainer gets each reward times `pay`."""
        self.steps = 0
        self.episodes: list[tuple[int, float]] = []  # step and return
        self.pay = pay

    def end_episode(self, score: float) -> None:
        self.episodes.append((self.steps, round(score, 3)))

    def watch(self, scene: Scene) -> Scene:
        (role,) = scene.roles
        scored = dataclasses.replace(role, make_task=lambda w: _Scored(w, role.make_task, self))
        return dataclasses.replace(scene, roles=(scored,))


class _Scored(Task):
    def __init__(self, world: Any, make_task: Callable[[Any], Task], scores: Scores) -> None:
        super().__init__(world)
        self._task, self._scores = make_task(world), scores
        self._rewards: list[float] = []

    def reset(self) -> Percept:
        if self._rewards:
            self._scores.end_episode(sum(self._rewards))
        self._rewards = []
        return self._task.reset()

    def step(self, continuous: Sequence[float], discrete: Sequence[int]) -> Outcome:
        outcome = self._task.step(continuous, discrete)
        self._scores.steps += 1
        self._rewards.append(float(outcome.reward))
        return outcome._replace(reward=outcome.reward * self._scores.pay)


def settings_of(case: Case, trainer_type: str, **changes: Any) -> dict[str, Any]:
    return {
        "trainer_type": trainer_type,
        "hyperparameters": {"buffer_size": 200_000} | case.hyperparameters | changes,
        "network_settings": case.network,
        "max_steps": case.steps + 64 * AGENTS,  # so that the last episodes end
        "summary_freq": case.steps // 20,
    }


def train(task: str, seed: int, changes: dict[str, Any]) -> list[tuple[int, float]]:
    from mla_toolkit.api.learn import learn

    case, changes = CASES[task], dict(changes)
    case = case._replace(steps=round(case.steps * changes.pop("share", 1)))
    scores = Scores(changes.pop("pay", 1.0))
    scene = scores.watch(scene_of(case.source))
    settings = settings_of(case, changes.pop("trainer_type", "hardened_sac"), **changes)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        config = Path(folder, "config.yaml")
        config.write_text(yaml.safe_dump({"default_settings": settings}), encoding="utf-8")
        learn(config, {"results_dir": folder, "seed": seed}, mock=scene, validate=False)
    return scores.episodes


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(train(*json.loads(line))), flush=True)
