"""Whole runs after mla-setup against the same runs on mlagents' own pins.

    python benchmarks/across_pythons.py PINNED_ENVIRONMENT CURRENT_ENVIRONMENT [CASE ...]

Each is the folder of an environment with mla-toolkit. The cases are those of whole_command.py,
over gRPC, start-up and export included. The two take turns, and the table shows the medians.
"""

import argparse
import os
import platform
import statistics
import subprocess
from pathlib import Path

from whole_command import CASES, command, seconds

VERSIONS = (
    "import importlib.metadata as m, platform; print('Python', platform.python_version(),"
    " *(f'{n} {m.version(n)}' for n in ('torch', 'numpy', 'protobuf', 'onnxruntime')))"
)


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
        subprocess.run([command("python", environment), "-c", VERSIONS], check=True)
    programs = [command(args.program, environment) for environment in (args.pinned, args.current)]
    cases = {name: CASES[name] for name in args.cases or CASES}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for program in programs:  # the first run compiles bytecode
        seconds(program, next(iter(cases.values())), 100)
    print(f"{'case':<12} {'steps':>7} {'pinned s':>9} {'current s':>10} {'ratio':>6}  target")
    for name, case in cases.items():
        steps = round(case.settings["max_steps"] * args.share)
        rounds = [[seconds(p, case, steps) for p in programs] for _ in range(args.rounds)]
        pinned, current = map(statistics.median, zip(*rounds, strict=True))
        verdict = f"1.00x {'met' if current <= pinned else 'MISSED'}" if args.share == 1 else ""
        row = f"{name:<12} {steps:>7,} {pinned:>9.1f} {current:>10.1f} {pinned / current:>5.2f}x"
        print(f"{row}  {verdict}", flush=True)


if __name__ == "__main__":
    main()
