"""PPO and POCA under mla-learn against mlagents-learn, over gRPC on the same mock.

    python benchmarks/ppo_runs.py [CASE ...] [--rounds 3]

Trainer time is when Unity stands still: training and the last save, less the wait for the player.
Both commands record these in their timers.json. They take turns, with seed 0, and each figure is
the median over the rounds.
"""

import argparse
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from whole_command import command, describe_machine, run_command


class Case(NamedTuple):
    mock: dict[str, Any]
    settings: dict[str, Any]
    steps: int
    target: float


def game(agents: int, *shapes: list[int], **keys: Any) -> dict[str, Any]:
    sensors = [{"name": f"Sensor{at}", "shape": shape} for at, shape in enumerate(shapes)]
    return {"agents": agents, "observations": sensors, "episode_length": 100, **keys}


def ppo(layers: int, units: int, batch: int, buffer: int, horizon: int, **more: Any) -> dict:
    return {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": batch, "buffer_size": buffer},
        "network_settings": {"num_layers": layers, "hidden_units": units, **more},
        "time_horizon": horizon,
        "summary_freq": 10_000,
    }


BALL = game(12, [8], continuous=2), ppo(2, 128, 64, 12_000, 1000, normalize=True)
SELF_PLAY = {"save_steps": 50_000, "team_change": 200_000, "swap_steps": 2000}
LSTM = {"sequence_length": 64, "memory_size": 128}
CASES = {
    "Ball": Case(*BALL, 48_000, 8),
    "Ball-long": Case(*BALL, 96_000, 8),
    "Rays": Case(game(32, [105], [105], branches=[7]), ppo(2, 256, 128, 2048, 64), 32_000, 5),
    "Walker": Case(
        game(10, [243], continuous=39), ppo(3, 256, 2048, 20_480, 1000, normalize=True), 42_000, 2.5
    ),
    "SoccerTwos": Case(
        game(16, [264], [72], branches=[3, 3, 3], teams=[0, 1], group_size=2),
        ppo(2, 512, 2048, 20_480, 1000) | {"trainer_type": "poca", "self_play": SELF_PLAY},
        21_000,
        3,
    ),
    "GridWorld": Case(game(9, [3, 64, 84], branches=[5]), ppo(1, 128, 32, 256, 5), 3000, 1.5),
    "Hallway": Case(
        game(16, [105], [3], branches=[5]), ppo(2, 128, 128, 1024, 64, memory=LSTM), 16_000, 1.5
    ),
}


def timed(node: dict[str, Any], name: str) -> Iterator[float]:
    """The seconds of each timer of that name."""
    for key, child in node.get("children", {}).items():
        yield from [child["total"]] if key == name else timed(child, name)


def trainer_seconds(timers: dict[str, Any]) -> float:
    top = timers["children"]
    if "advance" in top:
        training, saving = top["advance"], top["checkpoint"]
    else:
        parts = top["TrainerController.start_learning"]["children"]
        training, saving = (
            parts["TrainerController.advance"],
            parts["TrainerController._save_models"],
        )
    return training["total"] + saving["total"] - sum(waits(training))


def waits(node: dict[str, Any]) -> Iterator[float]:
    """For the player's steps. The first reset is start-up."""
    for key, child in node.get("children", {}).items():
        step = key == "UnityEnvironment.step"
        yield from timed(child, "communicator.exchange") if step else waits(child)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown case: {', '.join(sorted(unknown))}")
    print(describe_machine())
    print("| Case | Steps | Trainer time: stock | ours | ratio | Whole: stock | ours | ratio |")
    print("|---" * 8 + "|")
    for name in args.cases or CASES:
        case = CASES[name]
        settings, mock = (
            case.settings | {"max_steps": case.steps},
            {"behaviors": {"Agent": case.mock}},
        )
        runs = [
            run_command(command(each), mock, "Agent", settings)
            for each in ("mlagents-learn", "mla-learn") * args.rounds
        ]
        whole, trainer = [run[0] for run in runs], [trainer_seconds(run[1]) for run in runs]
        stock, ours, whole_stock, whole_ours = (
            statistics.median(times[at::2]) for times in (trainer, whole) for at in (0, 1)
        )
        ratios = [theirs / mine for theirs, mine in zip(trainer[::2], trainer[1::2], strict=True)]
        verdict = f" ({min(ratios):.1f}–{max(ratios):.1f})"
        verdict += "" if stock / ours >= case.target else f", under {case.target}×"
        print(
            f"| {name} | {case.steps:,} | {stock:.1f} | {ours:.1f} | {stock / ours:.1f}×{verdict}"
            f" | {whole_stock:.1f} | {whole_ours:.1f} | {whole_stock / whole_ours:.1f}× |",
            flush=True,
        )


if __name__ == "__main__":
    main()
