"""Milliseconds for one SAC update, sampling included, on one thread: stock, ours and the peers.

python benchmarks/sac_update.py [--peers] [--shapes NAME ...] [--chart FILE.png]

--peers adds Stable-Baselines3 and SBX. They need a newer numpy than mlagents allows, so the first
use installs them into an environment of their own, .tools/peers.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import venv
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
import psutil
import torch
from timing import BATCHED, milliseconds, serve, take_turns

from mla_toolkit.autodiff.graph import Graph
from mla_toolkit.autodiff.program import Program
from mla_toolkit.specs import BehaviorSpec
from tests.sac.support import OURS, STOCK, make_trainer, spec_of, trajectory, update

ROOT = Path(__file__).resolve().parent.parent
PEERS = ("stable-baselines3", "sbx-rl")


class Shape(NamedTuple):
    spec: BehaviorSpec
    batch: int
    network: dict[str, Any]
    target: float
    stored: int = 10_240

    @property
    def dense(self) -> bool:
        return self.spec.continuous > 0


def layers(count: int, units: int, **more: Any) -> dict[str, Any]:
    return {"num_layers": count, "hidden_units": units, **more}


LSTM = {"sequence_length": 64, "memory_size": 128}
SHAPES = {
    "3DBall": Shape(spec_of(2, (), [(8,)]), 64, layers(2, 64, normalize=True), 15),
    "Racecar": Shape(spec_of(2, (), [(2,)]), 1024, layers(2, 128), 8),
    "Walker": Shape(spec_of(39, (), [(243,)]), 1024, layers(3, 256, normalize=True), 2.7),
    "GridWorld": Shape(spec_of(0, (5,), [(3, 64, 84), (2,)], 1), 128, layers(1, 128), 1.5, 1024),
    "GridWorld, no goal": Shape(spec_of(0, (5,), [(3, 64, 84)]), 128, layers(1, 128), 1.5, 1024),
    "Hallway": Shape(spec_of(0, (5,), [(105,), (3,)]), 512, layers(2, 128, memory=LSTM), 1.5),
}


def trainer_for(shape: Shape, kind: str, folder: str, **hyper: Any) -> Any:
    trainer = make_trainer(
        Path(folder),
        shape.spec,
        kind,
        network=shape.network,
        batch_size=shape.batch,
        buffer_size=shape.stored,
        **hyper,
    )
    random = np.random.default_rng(0)
    for _ in range(shape.stored // 64):
        episode = trajectory(shape.spec, 64, random, memory=trainer.policy.m_size)
        for index, sensor in enumerate(shape.spec.observations):
            if sensor.goal:  # GridWorld's is one-hot
                goal = random.permutation(np.eye(*sensor.shape, dtype=np.float32)[0])
                for observations in (*(step.obs for step in episode.steps), episode.next_obs):
                    observations[index] = goal
        trainer._process_trajectory(episode)
    return trainer


def contend(shape: Shape, contender: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if contender == "stock":
            trainer = trainer_for(shape, STOCK, folder)
        else:
            trainer = trainer_for(shape, OURS, folder, tuned_update=contender == "tuned")
        counts = {contender: 1} | ({"tuned batched": BATCHED} if contender == "tuned" else {})
        serve({name: (partial(update, trainer, count), count) for name, count in counts.items()})


def measure(name: str, peers: bool) -> dict[str, float]:
    shape = SHAPES[name]
    own = [sys.executable, "-W", "ignore", __file__, "--shapes", name, "--contender"]
    contenders = ("stock", "plain", "tuned") if shape.dense else ("stock", "plain")
    commands = [[*own, contender] for contender in contenders]
    if peers and shape.dense:
        sizes = [shape.batch, shape.network["num_layers"], shape.network["hidden_units"]]
        sizes += [*shape.spec.observations[0].shape, shape.spec.continuous]
        script = ROOT / "benchmarks" / "peer_updates.py"
        commands += [[peers_python(), script, peer, *sizes] for peer in ("SB3", "SBX")]
    return take_turns(commands)


def best_gigaflops() -> float:
    """onnxruntime's best rate over square matrices that fit in cache."""
    rates = []
    for size in (128, 256, 384) * 3:
        graph = Graph()
        left, right, product = (np.ones((size, size), np.float32) for _ in range(3))
        name = graph.node("Gemm", (graph.input(left), graph.input(right)), product.shape)
        rates.append(2e-6 * size**3 / milliseconds(Program(graph, [(name, product)], 1).run, 0.5))
    return max(rates)


def megaflops(shape: Shape) -> float:
    """The matrix products that an update of stock's five networks cannot do without."""
    (observations,), actions = shape.spec.observations[0].shape, shape.spec.continuous
    units = shape.network["hidden_units"]
    inner = (shape.network["num_layers"] - 1) * units
    # Forward: actor, V, target, and each Q twice. Backward: all but the target. Weights: four.
    per_unit = 17 * inner + 9 * observations + (8 + 3 * 2) * actions + 14
    return 2e-6 * shape.batch * units * per_unit


def peers_python() -> Path:
    home = ROOT / ".tools" / "peers"
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(home, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS], check=True)
    return python


def print_table(results: dict[str, dict[str, float]], gigaflops: float) -> None:
    columns = list(dict.fromkeys(column for times in results.values() for column in times))
    print(f"| Shape | {' | '.join(columns)} | Against stock | Target | Share of floor |")
    print("|---" * (len(columns) + 4) + "|")
    for name, times in results.items():
        shape, ours = SHAPES[name], times.get("tuned", times["plain"])
        gain = times["stock"] / ours
        cells = [f"{times[column]:.3g}" if column in times else "" for column in columns]
        cells += [f"{gain:.1f}×", f"{shape.target}× {'met' if gain >= shape.target else 'MISSED'}"]
        cells.append(f"{megaflops(shape) / gigaflops / ours:.0%}" if shape.dense else "")
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\nThe floor is the update's matrix products at {gigaflops:.0f} GFLOP/s.")


def draw(results: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    dense = {name: times for name, times in results.items() if SHAPES[name].dense}
    figure = Figure(figsize=(3.6 * len(dense), 2.6), layout="constrained")
    for index, (name, times) in enumerate(dense.items(), 1):
        axes = figure.add_subplot(1, len(dense), index, title=name, xlabel="speed against stock")
        colours = [
            "tab:blue" if label.startswith(("tuned", "plain")) else "grey" for label in times
        ]
        bars = axes.barh(list(times), [times["stock"] / ms for ms in times.values()], color=colours)
        axes.bar_label(bars, fmt="%.1f×", padding=2)
        axes.margins(x=0.2)
        axes.invert_yaxis()
    figure.savefig(path, dpi=90)


def use_one_core() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):  # JAX has no thread setting; macOS has no affinity
        process.cpu_affinity(process.cpu_affinity()[-1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    args = parser.parse_args()
    use_one_core()
    if args.contender:
        contend(SHAPES[args.shapes[0]], args.contender)
        return
    results = {name: measure(name, args.peers) for name in args.shapes}
    print_table(results, best_gigaflops())
    if args.chart:
        draw(results, args.chart)


if __name__ == "__main__":
    main()
