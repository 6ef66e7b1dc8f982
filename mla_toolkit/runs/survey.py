"""What a run's folder holds, as far as starting, resuming or overwriting it depends on that."""

import os
from dataclasses import dataclass
from pathlib import Path

from mla_toolkit.runs.layout import BehaviorFolder
from mla_toolkit.runs.status import recorded_steps


@dataclass(frozen=True)
class RunSurvey:
    path: Path
    real: Path | None  # with links followed; None where there is no such folder
    neighbours: tuple[str, ...] = ()  # for one that is missing, the runs beside it
    behaviors: tuple[str, ...] = ()  # those with a checkpoint.pt
    steps: int = 0  # the most that any behavior has trained


def survey_run(path: Path) -> RunSurvey:
    if not os.path.isdir(path):
        return RunSurvey(path, None, _subfolders(path.parent))
    folders = [BehaviorFolder(path / name) for name in _subfolders(path)]
    saved = tuple(folder.behavior for folder in folders if folder.latest_checkpoint.is_file())
    return RunSurvey(path, path.resolve(), (), saved, _steps(path, folders))


def _subfolders(folder: Path) -> tuple[str, ...]:
    return tuple(sorted(next(os.walk(folder), ("", [], []))[1])) if os.path.isdir(folder) else ()


def _steps(run: Path, folders: list[BehaviorFolder]) -> int:
    """From file names, and from the run's status in case the numbered files were cleared out."""
    from mla_toolkit.runs.reader import latest_step, steps_of  # most checks name no run

    steps = [latest_step(folder) or 0 for folder in folders]
    steps += [step for folder in folders for step in steps_of(folder, ".onnx")]
    return max([*steps, *recorded_steps(run).values()], default=0)
