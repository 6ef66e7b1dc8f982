"""Milliseconds for one SAC update, sampling included, on one thread: stock, ours and the peers.

python benchmarks/sac_update.py [--peers] [--shapes NAME ...]

--peers adds Stable-Baselines3 and SBX. They need a newer numpy than mlagents allows, so the first
use installs them into an environment of their own, .tools/peers.
"""

import argparse
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
import psutil
import torch
from timing import BATCHED, peers_python, serve, take_turns
from whole_command import describe_machine

from mla_toolkit.specs import BehaviorSpec
from tests.sac.support import OURS, STOCK, make_trainer, spec_of, trajectory, update

ROOT = Path(__file__).resolve().parent.parent


class Shape(NamedTuple):
    spec: BehaviorSpec
    batch: int
    network: dict[str, Any]
    stored: int = 10_240

    @property
    def dense(self) -> bool:
        return self.spec.continuous > 0


def layers(count: int, units: int, **more: Any) -> dict[str, Any]:
    return {"num_layers": count, "hidden_units": units, **more}


LSTM = {"sequence_length": 64, "memory_size": 128}
SHAPES = {
    "3DBall": Shape(spec_of(2, (), [(8,)]), 64, layers(2, 64, normalize=True)),
    "Racecar": Shape(spec_of(2, (), [(2,)]), 1024, layers(2, 128)),
    "Walker": Shape(spec_of(39, (), [(243,)]), 1024, layers(3, 256, normalize=True)),
    "GridWorld": Shape(spec_of(0, (5,), [(3, 64, 84), (2,)], 1), 128, layers(1, 128), 1024),
    "GridWorld, no goal": Shape(spec_of(0, (5,), [(3, 64, 84)]), 128, layers(1, 128), 1024),
    "Hallway": Shape(spec_of(0, (5,), [(105,), (3,)]), 512, layers(2, 128, memory=LSTM)),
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
        counts = {contender: 1 if contender == "stock" else 2}  # our actor learns at every second
        if contender == "tuned":
            counts["tuned batched"] = BATCHED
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


def print_table(results: dict[str, dict[str, float]]) -> None:
    columns = list(dict.fromkeys(column for times in results.values() for column in times))
    print(f"| Shape | {' | '.join(columns)} | Against stock | Against SBX's best |")
    print("|---" * (len(columns) + 3) + "|")
    for name, times in results.items():
        ours = times.get("tuned batched", times["plain"])
        cells = [f"{times[column]:.3g}" if column in times else "" for column in columns]
        peer = min((ms for label, ms in times.items() if label.startswith("SBX")), default=None)
        cells += [f"{times['stock'] / ours:.1f}×", f"{peer / ours:.2f}×" if peer else ""]
        print(f"| {name} | {' | '.join(cells)} |")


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
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    args = parser.parse_args()
    use_one_core()
    if args.contender:
        contend(SHAPES[args.shapes[0]], args.contender)
        return
    print(describe_machine())
    results = {name: measure(name, args.peers) for name in args.shapes}
    print_table(results)


if __name__ == "__main__":
    main()
