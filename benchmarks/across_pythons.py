"""Whole runs after mla-setup against the same runs on mlagents' own pins.

    python benchmarks/across_pythons.py PINNED_ENVIRONMENT CURRENT_ENVIRONMENT [CASE ...]

Each is the folder of an environment with mla-toolkit. The cases are those of whole_command.py,
over gRPC, start-up and export included. The two take turns, and the table shows the medians.
"""

import argparse
import os
import platform
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import yaml
from whole_command import CASES, Case, free_port

VERSIONS = (
    "import importlib.metadata as m, platform; print('Python', platform.python_version(),"
    " *(f'{n} {m.version(n)}' for n in ('torch', 'numpy', 'protobuf', 'onnxruntime')))"
)


def command(environment: Path, name: str) -> str:
    folders = (environment / "bin", environment / "Scripts", environment)
    path = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if path is None:
        raise SystemExit(f"{name} is not installed in {environment}.")
    return os.path.abspath(path)


def seconds(program: str, player: str, case: Case, steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config = {"behaviors": {case.behavior: case.settings | {"max_steps": steps}}}
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
        arguments = ["config.yaml", "--run-id", "run", "--seed", "0"]
        arguments += ["--base-port", str(free_port()), "--env", player, "--env-args", case.mock]
        start = time.perf_counter()
        result = subprocess.run([program, *arguments], cwd=folder, capture_output=True)
        elapsed = time.perf_counter() - start
        if result.returncode or not Path(folder, "results/run", f"{case.behavior}.onnx").exists():
            output = (result.stdout + result.stderr).decode(errors="replace")
            raise SystemExit(f"{program} failed:\n{output[-3000:]}")
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pinned", type=Path, metavar="PINNED_ENVIRONMENT")
    parser.add_argument("current", type=Path, metavar="CURRENT_ENVIRONMENT")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--program", choices=("mla-learn", "mlagents-learn"), default="mla-learn")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each case on each side")
    parser.add_argument("--share", type=float, default=1.0, help="run this share of the steps")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown case: {', '.join(sorted(unknown))}")
    print(f"{args.program}, {os.cpu_count()} cores, {platform.platform()}", flush=True)
    for environment in (args.pinned, args.current):
        subprocess.run([command(environment, "python"), "-c", VERSIONS], check=True)
    programs = [command(environment, args.program) for environment in (args.pinned, args.current)]
    player = command(args.pinned, "mla-mock")  # it stands for Unity, so both sides get the same
    cases = {name: CASES[name] for name in args.cases or CASES}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for program in programs:  # the first run compiles bytecode
        seconds(program, player, next(iter(cases.values())), 100)
    print(f"{'case':<12} {'steps':>7} {'pinned s':>9} {'current s':>10} {'ratio':>6}  target")
    for name, case in cases.items():
        steps = round(case.settings["max_steps"] * args.share)
        rounds = [[seconds(p, player, case, steps) for p in programs] for _ in range(args.rounds)]
        pinned, current = map(statistics.median, zip(*rounds, strict=True))
        verdict = f"1.00x {'met' if current <= pinned else 'MISSED'}" if args.share == 1 else ""
        row = f"{name:<12} {steps:>7,} {pinned:>9.1f} {current:>10.1f} {pinned / current:>5.2f}x"
        print(f"{row}  {verdict}", flush=True)


if __name__ == "__main__":
    main()
