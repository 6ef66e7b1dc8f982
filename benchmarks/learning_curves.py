"""Learning curves of hardened SAC and stock SAC, with the same settings and seeds.

python benchmarks/learning_curves.py [--seeds 5] [--tasks NAME ...] [--chart FILE.png]
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import gym
import torch

from mla_toolkit.mock.environment import open_mock
from mla_toolkit.mock.scene import Scene
from mla_toolkit.mock.task import Outcome, Percept, Task
from mla_toolkit.mock.world import World
from tests.sac.support import OURS, STOCK, make_trainer, play, spec_of

POINTS = 16
LAST_POINTS = 4  # the final return is the mean over the last quarter of a run


class GymTask(Task):
    def __init__(self, world: World, name: str) -> None:
        super().__init__(world)
        self.env = gym.make(name)

    def reset(self) -> Percept:
        return Percept([self.env.reset(seed=int(self.world.rng.integers(2**31)))[0]])

    def step(self, continuous: Sequence[float], discrete: Sequence[int]) -> Outcome:
        action = discrete[0] if len(discrete) else np.array(continuous) * self.env.action_space.high
        observation, reward, ended, cut_short, _ = self.env.step(action)
        return Outcome(Percept([observation]), reward, ended or cut_short, cut_short and not ended)


def gym_scene(name: str, observations: int, continuous: int, branches: tuple[int, ...]) -> Scene:
    spec = spec_of(continuous, branches, [(observations,)])
    return Scene.of("Agent", spec, lambda world: GymTask(world, name))


class Case(NamedTuple):
    source: Any
    steps: int
    steps_per_update: int
    init_entcoef: float


CASES = {
    "kart": Case("racecar-fixed", 6400, 2, 0.1),
    "hybrid": Case("hybrid", 3200, 2, 0.1),
    "masked": Case("masked", 3200, 2, 0.1),
    "Pendulum-v1": Case(gym_scene("Pendulum-v1", 3, 1, ()), 8000, 1, 1.0),
    "CartPole-v1": Case(gym_scene("CartPole-v1", 4, 0, (2,)), 8000, 2, 1.0),
}


def curve(case: Case, kind: str, seed: int) -> np.ndarray:
    """The mean return of the episodes that ended in each stretch of the run."""
    with open_mock(case.source, seed=seed) as env, tempfile.TemporaryDirectory() as folder:
        env.reset()
        (behavior,) = env.behaviors().values()
        trainer = make_trainer(
            Path(folder),
            behavior.spec,
            kind,
            seed=seed,
            network={"hidden_units": 64},
            batch_size=128,
            buffer_size=50_000,
            learning_rate=1e-3,
            steps_per_update=case.steps_per_update,
            init_entcoef=case.init_entcoef,
        )
        ends, returns = np.array(play(trainer, env, case.steps)).T
    stretch = np.minimum((ends - 1) * POINTS // case.steps, POINTS - 1)
    filled = np.unique(stretch)
    return np.interp(range(POINTS), filled, [returns[stretch == point].mean() for point in filled])


def verdict(ours: np.ndarray, stock: np.ndarray) -> str:
    """Noise is two standard errors of the difference between the means over seeds."""
    noise = 2 * np.sqrt((ours.var(ddof=1) + stock.var(ddof=1)) / len(ours))
    lead = ours.mean() - stock.mean()
    return "within noise" if abs(lead) <= noise else "better" if lead > 0 else "WORSE"


def draw(curves: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.8 * len(curves), 2.8), layout="constrained")
    for index, (name, by_kind) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(1, len(curves), index, title=name, xlabel="steps")
        steps = np.arange(1, POINTS + 1) * CASES[name].steps / POINTS
        for (kind, runs), colour in zip(by_kind.items(), ("tab:blue", "tab:orange"), strict=True):
            axes.plot(steps, runs.mean(axis=0), color=colour, label=kind)
            axes.fill_between(steps, runs.min(axis=0), runs.max(axis=0), color=colour, alpha=0.15)
    figure.axes[0].set_ylabel("return (mean and range over seeds)")
    figure.axes[0].legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    curves = {}
    print("| Task | Steps | Hardened | Stock | Final return | Mean over the run |")
    print("|---|---|---|---|---|---|")
    for name in args.tasks:
        curves[name] = {
            kind: np.array([curve(CASES[name], kind, seed) for seed in range(args.seeds)])
            for kind in (OURS, STOCK)
        }
        finals = [runs[:, -LAST_POINTS:].mean(axis=1) for runs in curves[name].values()]
        overall = [runs.mean(axis=1) for runs in curves[name].values()]
        cells = [f"{final.mean():.1f} ± {final.std(ddof=1):.1f}" for final in finals]
        row = [name, f"{CASES[name].steps:,}", *cells, verdict(*finals), verdict(*overall)]
        print(f"| {' | '.join(row)} |", flush=True)
    if args.chart:
        draw(curves, args.chart)


if __name__ == "__main__":
    main()
