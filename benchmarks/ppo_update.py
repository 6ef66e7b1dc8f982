"""Milliseconds for one PPO minibatch, shuffling and Adam included, on one core.

python benchmarks/ppo_update.py [--peers] [--shapes NAME ...]

Each call is one epoch over a full buffer. --peers is as in sac_update.py.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from sac_update import ROOT, Shape, layers, use_one_core
from timing import MINIBATCHES, peers_python, serve, take_turns

from tests.ppo.support import make_trainer, play
from tests.sac.support import spec_of

SHAPES = {
    "Ball": Shape(spec_of(2, (), [(8,)]), 64, layers(2, 128, normalize=True)),
    "Rays": Shape(spec_of(0, (7,), [(105,), (105,)]), 128, layers(2, 256)),
    "Walker": Shape(spec_of(39, (), [(243,)]), 2048, layers(3, 256, normalize=True)),
}


def contend(shape: Shape, contender: str, folder: Path) -> None:
    count = MINIBATCHES[shape.batch]
    options = {"batch_size": shape.batch, "buffer_size": count * shape.batch - 1, "num_epoch": 1}
    options |= {"network": shape.network, "top": {"max_steps": 10**9}}
    ours, stock = (make_trainer(folder, shape.spec, "ppo", mine, **options) for mine in (1, 0))
    trainer, game = ours if contender == "ours" else stock, play(ours, shape.spec)
    while not trainer._is_ready_update():
        for trajectory in next(game):
            trainer._process_trajectory(trajectory)
    ours.buffer.clear = stock._clear_update_buffer = lambda: None
    serve({contender: (trainer._update_policy, count)})


def measure(name: str, peers: bool) -> dict[str, float]:
    shape = SHAPES[name]
    own = [sys.executable, "-W", "ignore", __file__, "--shapes", name, "--contender"]
    commands: list[list[object]] = [[*own, "stock"], [*own, "ours"]]
    if peers:
        spec, network = shape.spec, shape.network
        sizes = [shape.batch, network["num_layers"], network["hidden_units"]]
        sizes += [sum(sensor.shape[0] for sensor in spec.observations)]
        sizes += [spec.continuous or -spec.branches[0]]
        script = ROOT / "benchmarks" / "peer_updates.py"
        commands += [[peers_python(), script, f"{peer}-PPO", *sizes] for peer in ("SB3", "SBX")]
    return take_turns(commands)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    args = parser.parse_args()
    use_one_core()
    if args.contender:
        with tempfile.TemporaryDirectory() as folder:
            contend(SHAPES[args.shapes[0]], args.contender, Path(folder))
        return
    for name in args.shapes:
        times = measure(name, args.peers)
        cells = [f"{who} {ms:.3g} ({ms / times['ours']:.2f}×)" for who, ms in times.items()]
        print(f"{name}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
