"""The steps that SAC needs to reach release 0.1's final return, with the same YAML and seeds.

python benchmarks/sac_learning.py [--seeds 5] [--tasks NAME ...] [--chart FILE.png] [--keep FILE]
    [--grid | --ablation]

It needs the dependency group `benchmarks`, and git for the release. All of it takes hours: --keep
stores each run as it ends, and takes those that are there already.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from noise import interval, verdict
from sac_tasks import CASES

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "0eeebe8"
POINTS = 20
FINAL_POINTS = 4  # the final return is that of the last fifth
HALF = {"share": 0.5}
ABLATIONS = {
    "As it is": {},
    "One-step returns": {"n_step": 1},
    "Slow entropy coefficient": {"entcoef_learning_rate": 3e-4},
    "Actor at every update": {"actor_period": 1},
    "No reward scale": {"scale_rewards": False},
    "`sac`": {"trainer_type": "sac"},
    "Rewards × 1,000": {"pay": 1000},
}


def grid(task: str) -> dict[str, dict[str, Any]]:
    rate = {"learning_rate": 1e-3}
    rest = {"tau": 0.02, "init_entcoef": CASES[task].hyperparameters["init_entcoef"] / 5}
    return {"rate": rate | HALF, "tau, α": rest | HALF, "all three": rate | rest | HALF}


class Trainers(contextlib.ExitStack):
    """The release and this checkout, each in a process of its own."""

    def __init__(self, kept: Path | None) -> None:
        super().__init__()
        self._kept = kept
        lines = kept.read_text(encoding="utf-8").splitlines() if kept and kept.exists() else []
        self._runs = list(map(json.loads, lines))
        self._workers: dict[bool, subprocess.Popen] = {}

    def curves(self, release: bool, task: str, seeds: Iterable[int], **changes: Any) -> np.ndarray:
        """For each seed, the mean return of the episodes that ended in each twentieth of the task's
        steps. A run of half the steps has half the points."""
        size, points = CASES[task].steps / POINTS, round(POINTS * changes.get("share", 1))
        found = []
        for seed in seeds:
            ends, returns = np.array(self._episodes(release, [task, seed, changes])).T
            stretch = np.maximum(ends - 9, 0) // size  # an ending is seen one frame later
            filled = np.unique(stretch[stretch < points])
            means = [returns[stretch == point].mean() for point in filled]
            found.append(np.interp(range(points), filled, means))
        return np.array(found)

    def _episodes(self, release: bool, run: list[Any]) -> list[list[float]]:
        for known in self._runs:
            if (known["release"], known["run"]) == (release, run):
                return known["episodes"]
        if release not in self._workers:
            self._workers[release] = self._start(release)
        worker = self._workers[release]
        print(json.dumps(run), file=worker.stdin, flush=True)
        if not (answer := worker.stdout.readline()):
            raise SystemExit(f"The run {run} failed. Give it to sac_tasks.py to see why.")
        self._runs.append({"release": release, "run": run, "episodes": json.loads(answer)})
        if self._kept:
            with self._kept.open("a", encoding="utf-8") as file:
                print(json.dumps(self._runs[-1]), file=file)
        return self._runs[-1]["episodes"]

    def _start(self, release: bool) -> subprocess.Popen:
        folder = self.enter_context(tempfile.TemporaryDirectory())
        if release:
            command = ["git", "archive", "--format=zip", RELEASE, "mla_toolkit"]
            zipfile.ZipFile(io.BytesIO(subprocess.check_output(command, cwd=ROOT))).extractall(
                folder
            )
        variables = {"PYTHONPATH": folder if release else str(ROOT), "OMP_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [sys.executable, str(ROOT / "benchmarks" / "sac_tasks.py")]
        options = {"env": os.environ | variables, "cwd": folder, "encoding": "utf-8"}
        return self.enter_context(subprocess.Popen(command, **pipes, **options))


def finals(curves: np.ndarray) -> np.ndarray:
    return curves[:, -FINAL_POINTS:].mean(axis=1)


def at_half(curves: np.ndarray) -> np.ndarray:
    return curves[:, POINTS // 2 - 2 : POINTS // 2].mean(axis=1)


def share_to_reach(curves: np.ndarray, goal: float) -> float | None:
    """Of the run, until the mean over the seeds first gets there."""
    reached = np.flatnonzero(curves.mean(axis=0) >= goal)
    return (reached[0] + 1) / POINTS if len(reached) else None


def print_table(*rows: list[str]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def compare(both: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    rows, of_run, of_need = [], [], []
    for task, (release, ours) in both.items():
        steps, goal = CASES[task].steps, finals(release).mean()
        needed = [share_to_reach(each, goal) for each in (release, ours)]
        cells = [f"{share * steps:,.0f}" if share else "never" for share in needed]
        if verdict(finals(release), release[:, 0]) != "better":
            cells = ["it learns nothing", ""]
        else:
            of_run.append(needed[1] or np.inf)
            of_need.append(of_run[-1] / (needed[0] or 1))
        returns = [interval(finals(each)) for each in (release, ours)]
        rows.append([task, f"{steps:,}", *returns, verdict(finals(ours), finals(release)), *cells])
    titles = ["Task", "Steps", "Final return: 0.1", "now", "", "Steps to 0.1's: 0.1", "now"]
    print_table(titles, *rows)
    run, need = (np.exp(np.log(shares).mean()) for shares in (of_run, of_need))
    print(f"Geometric means: {run:.2f} of the run, {need:.2f} of the steps that 0.1 took.\n")


def compare_with_tuned(trainers: Trainers, tasks: list[str], seeds: range) -> None:
    """The best settings are chosen for each task on its first seed."""
    rows = []
    for task in tasks:
        tried = {"none": HALF} | grid(task)
        score = {name: at_half(trainers.curves(True, task, [0], **tried[name])) for name in tried}
        best = max(score, key=score.__getitem__)
        tuned = at_half(trainers.curves(True, task, seeds, **tried[best]))
        rows.append([task, best, interval(tuned)])
        for changes in (HALF, tried[best]):
            ours = at_half(trainers.curves(False, task, seeds, **changes))
            rows[-1].append(f"{interval(ours)}, {verdict(ours, tuned)}")
    print_table(["Task", "Best change", "Halfway: 0.1, tuned", "Now", "Now, same change"], *rows)


def ablate(trainers: Trainers, tasks: list[str], seeds: range) -> None:
    """Bold is better than the first row beyond noise, and italic is worse."""
    rows, first, marks = [], [], {"better": "**", "WORSE": "*"}
    for name, changes in (ABLATIONS | {"0.1": {}}).items():
        found = (trainers.curves(name == "0.1", task, seeds, **changes | HALF) for task in tasks)
        means = [each.mean(axis=1) for each in found]
        first = first or means
        rows.append([name])
        for mean, usual in zip(means, first, strict=True):
            mark = marks.get(verdict(mean, usual), "")
            rows[-1].append(f"{mark}{interval(mean)}{mark}")
    print_table(["Mean return over the first half", *tasks], *rows)


def draw(both: dict[str, tuple[np.ndarray, np.ndarray]], path: Path) -> None:
    from matplotlib.figure import Figure

    lines = -(-len(both) // 3)
    figure = Figure(figsize=(9.6, 2.4 * lines), layout="constrained")
    for index, (task, pair) in enumerate(both.items(), 1):
        axes = figure.add_subplot(lines, 3, index, title=task)
        steps = np.arange(1, POINTS + 1) * CASES[task].steps / POINTS / 1000
        for runs, label, colour in zip(pair, ("0.1", "now"), ("grey", "tab:blue"), strict=True):
            axes.plot(steps, runs.mean(axis=0), color=colour, label=label)
            axes.fill_between(steps, runs.min(axis=0), runs.max(axis=0), color=colour, alpha=0.15)
    figure.supxlabel("thousands of steps")
    figure.supylabel("return (mean and range over seeds)")
    figure.axes[0].legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--grid", action="store_true", help="only compare with a tuned release")
    parser.add_argument("--ablation", action="store_true", help="only undo each change in turn")
    args = parser.parse_args()
    seeds = range(args.seeds)
    with Trainers(args.keep) as trainers:
        if args.ablation or args.grid:
            (ablate if args.ablation else compare_with_tuned)(trainers, args.tasks, seeds)
            return
        both = {
            task: (trainers.curves(True, task, seeds), trainers.curves(False, task, seeds))
            for task in args.tasks
        }
        compare(both)
        if args.chart:
            draw(both, args.chart)


if __name__ == "__main__":
    main()
