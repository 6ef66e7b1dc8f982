"""Seconds from the start of a command until its agent earns a given return.

python benchmarks/sac_wall_time.py [--seeds 5] [--tasks NAME ...]

Stock and ours train over gRPC, on the Editor's port. SBX has the task in its own process, which
spares it the connection. All have the settings of sac_tasks.py.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import gymnasium
import numpy as np
import psutil
import yaml
from sac_tasks import CASES, Scores, scene_of, settings_of
from timing import peers_python
from whole_command import command, describe_machine

# The return, and the episodes that it is the mean of. The kart's best is 30.
GOALS = {"kart": (25.0, 5), "HalfCheetah": (400.0, 8)}
PATIENCE = 2  # times the task's steps


class Arrived(BaseException):
    """Ends the game from within."""


class Race(Scores):
    def __init__(self, task: str) -> None:
        super().__init__()
        self._task = task
        self.result: tuple[float, int] | None = None  # the time and the step

    def end_episode(self, score: float) -> None:
        super().end_episode(score)
        goal, count = GOALS[self._task]
        last = [score for _, score in self.episodes[-count:]]
        if len(last) == count and np.mean(last) >= goal:
            self.result = time.time(), self.steps
        if self.result or self.steps > PATIENCE * CASES[self._task].steps:
            raise Arrived


def over_grpc(program: str, trainer_type: str, task: str, seed: int) -> tuple[float, int] | None:
    from mla_toolkit import play

    race, settings = Race(task), settings_of(CASES[task], trainer_type) | {"max_steps": 10**7}
    with tempfile.TemporaryDirectory() as folder:
        config = yaml.safe_dump({"default_settings": settings})
        Path(folder, "config.yaml").write_text(config, encoding="utf-8")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        trainer = psutil.Popen(
            [command(program), "config.yaml", "--seed", str(seed)], cwd=folder, **quiet
        )
        try:
            with contextlib.suppress(Arrived):
                play(race.watch(scene_of(CASES[task].source)))
        finally:
            for process in (*trainer.children(recursive=True), trainer):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            trainer.wait()
    return race.result


class AsGym(gymnasium.Env):
    def __init__(self, role: Any, seed: list[int]) -> None:
        world = SimpleNamespace(
            rng=np.random.default_rng(seed), parameter=lambda _, usual: usual, record=lambda *_: 0
        )
        self._task, spec = role.make_task(world), role.behavior.spec
        self._limit, self._steps = role.options.max_step, 0
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, spec.observations[0].shape)
        self.action_space = gymnasium.spaces.Box(-1, 1, (spec.continuous,))

    def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
        self._steps = 0
        return self._task.reset().observations[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        percept, reward, done, interrupted = self._task.step(action.tolist(), [])
        self._steps += 1
        cut_short = interrupted or self._steps == self._limit
        return percept.observations[0], reward, done and not interrupted, cut_short, {}


def train_sbx(task: str, seed: int) -> tuple[float, int] | None:
    import sbx
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    race, case = Race(task), CASES[task]
    (role,) = race.watch(scene_of(case.source)).roles
    hyper, agents = settings_of(case, "sac")["hyperparameters"], role.options.agents
    env = DummyVecEnv([lambda agent=agent: AsGym(role, [seed, agent]) for agent in range(agents)])
    model = sbx.SAC(
        "MlpPolicy",
        VecNormalize(env, norm_reward=False) if case.network.get("normalize") else env,
        **{key: hyper[key] for key in ("learning_rate", "tau", "batch_size", "buffer_size")},
        learning_starts=hyper["batch_size"],
        train_freq=hyper["steps_per_update"] // agents,
        ent_coef=f"auto_{hyper['init_entcoef']}",
        policy_kwargs={"net_arch": [case.network["hidden_units"]] * 2},
        seed=seed,
    )
    with contextlib.suppress(Arrived):
        model.learn(10**7)
    return race.result


def in_peers(task: str, seed: int) -> tuple[float, int] | None:
    arguments = [peers_python(), __file__, "--tasks", task, "--sbx", str(seed)]
    return json.loads(subprocess.check_output(arguments, stderr=subprocess.DEVNULL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--sbx", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.sbx is not None:
        print(json.dumps(train_sbx(args.tasks[0], args.sbx)))
        return
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    peers_python()
    print(describe_machine())
    contenders = {
        "stock": lambda *run: over_grpc("mlagents-learn", "sac", *run),
        "SBX": in_peers,
        "ours": lambda *run: over_grpc("mla-learn", "hardened_sac", *run),
    }
    for task in args.tasks:
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for seed in range(args.seeds):
            for name, run in contenders.items():
                start = time.time()
                end, steps = run(task, seed) or (np.inf, np.inf)
                seconds[name].append(end - start)
                print(
                    f"{task}, seed {seed}, {name}: {end - start:.1f} s, {steps:,} steps", flush=True
                )
        stock, peer, ours = map(statistics.median, seconds.values())
        print(
            f"{task}, medians: stock {stock:.1f} s, SBX {peer:.1f} s, ours {ours:.1f} s.", end=" "
        )
        print(f"{stock / ours:.1f}× stock, {peer / ours:.1f}× SBX.", flush=True)


if __name__ == "__main__":
    main()
