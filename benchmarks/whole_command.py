"""mla-learn against mlagents-learn, start-up and export included, over gRPC on the same mock.

    python benchmarks/whole_command.py [CASE ...] [--share 0.1]

Each command runs once with seed 0. Stock takes most of the six or so minutes.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import yaml

KART = yaml.safe_load((Path(__file__).parent.parent / "configs" / "racecar_sac.yaml").read_bytes())


class Case(NamedTuple):
    mock: str
    behavior: str
    settings: dict[str, Any]
    target: float | None


def ball(trainer: str, hidden_units: int, **hyperparameters: Any) -> dict[str, Any]:
    """The sizes of Unity's 3DBall configs."""
    return {
        "trainer_type": trainer,
        "hyperparameters": {"batch_size": 64, **hyperparameters},
        "network_settings": {"normalize": True, "hidden_units": hidden_units, "num_layers": 2},
        "time_horizon": 1000,
        "summary_freq": 12_000,
    }


CASES = {
    "sac-ball": Case(
        "ball",
        "Agent",
        ball("sac", 64, buffer_size=200_000, steps_per_update=2) | {"max_steps": 12_000},
        4.0,
    ),
    # The kart without its spare branch, on which stock crashes.
    "sac-kart": Case("racecar-fixed", "Racecar", KART["behaviors"]["Racecar"], 2.5),
    "ppo-ball": Case(
        "ball", "Agent", ball("ppo", 128, buffer_size=12_000) | {"max_steps": 36_000}, None
    ),
}


def command(name: str, environment: Path | None = None) -> str:
    """A program of that environment, or else of this Python's."""
    folders = [sysconfig.get_path("scripts")]
    if environment:
        folders = [str(environment / folder) for folder in ("bin", "Scripts", "")]
    path = shutil.which(name, path=os.pathsep.join(folders))
    if path is None:
        raise SystemExit(f"{name} is not installed in {folders[0]}.")
    return os.path.abspath(path)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def describe_machine() -> str:
    import torch

    cpu = platform.processor()
    with contextlib.suppress(OSError, TypeError):
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"))[1]
    width = torch.backends.cpu.get_cpu_capability()
    return f"{cpu}, {width}, {os.cpu_count()} cores, Python {platform.python_version()}"


def run_command(
    program: str, mock: str | dict[str, Any], behavior: str, settings: dict[str, Any]
) -> tuple[float, dict[str, Any]]:
    """Its seconds, and its timers. The player is always this Python's."""
    with tempfile.TemporaryDirectory() as folder:
        config = {"behaviors": {behavior: settings}}
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
        if isinstance(mock, dict):
            Path(folder, "mock.yaml").write_text(yaml.safe_dump(mock), encoding="utf-8")
            mock = "mock.yaml"
        arguments = ["config.yaml", "--run-id", "run", "--seed", "0"]
        arguments += ["--base-port", str(free_port()), "--timeout-wait", "600"]
        arguments += ["--env", command("mla-mock"), "--env-args", mock]
        start = time.perf_counter()
        result = subprocess.run([program, *arguments], cwd=folder, capture_output=True)
        elapsed, run = time.perf_counter() - start, Path(folder, "results", "run")
        if result.returncode or not (run / f"{behavior}.onnx").exists():
            output = (result.stdout + result.stderr).decode(errors="replace")
            raise SystemExit(f"{program} failed:\n{output[-3000:]}")
        return elapsed, json.loads((run / "run_logs" / "timers.json").read_bytes())


def seconds(program: str, case: Case, steps: int) -> float:
    return run_command(program, case.mock, case.behavior, case.settings | {"max_steps": steps})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--share", type=float, default=1.0, help="run this share of the steps")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown case: {', '.join(sorted(unknown))}")
    print(describe_machine())
    print(f"{'case':<12} {'steps':>7} {'stock s':>8} {'ours s':>7} {'ratio':>6}  target")
    for name in args.cases or CASES:
        case = CASES[name]
        steps = round(case.settings["max_steps"] * args.share)
        ours, stock = (
            seconds(command(name), case, steps) for name in ("mla-learn", "mlagents-learn")
        )
        verdict = ""
        if case.target and args.share == 1:
            verdict = f"{case.target}x {'met' if stock / ours >= case.target else 'MISSED'}"
        row = f"{name:<12} {steps:>7,} {stock:>8.1f} {ours:>7.1f} {stock / ours:>5.1f}x  {verdict}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
