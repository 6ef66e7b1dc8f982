"""What a run's folder holds, as far as starting, resuming or overwriting it depends on that."""

import os
from pathlib import Path
from typing import NamedTuple

from mla_toolkit.runs.layout import BehaviorFolder


class RunSurvey(NamedTuple):
    path: Path
    real: Path | None  # with links followed; None where there is no such folder
    neighbours: tuple[str, ...] = ()  # for one that is missing, the runs beside it
    behaviors: tuple[str, ...] = ()  # those with a checkpoint.pt
    steps: int = 0  # the most that any behavior has trained
    with_numbered: tuple[str, ...] = ()  # the behaviors that have numbered checkpoints


def survey_run(path: Path) -> RunSurvey:
    if not os.path.isdir(path):
        return RunSurvey(path, None, _subfolders(path.parent))
    from mla_toolkit.runs.reader import latest_step, steps_of  # most checks name no run
    from mla_toolkit.runs.status import recorded_steps

    folders = [BehaviorFolder(path / name) for name in _subfolders(path)]
    steps = [latest_step(folder) or 0 for folder in folders]
    steps += [step for folder in folders for step in steps_of(folder, ".onnx")]
    return RunSurvey(
        path,
        path.resolve(),
        behaviors=tuple(each.behavior for each in folders if each.latest_checkpoint.is_file()),
        steps=max([*steps, *recorded_steps(path).values()], default=0),
        with_numbered=tuple(each.behavior for each in folders if steps_of(each, ".pt")),
    )


def _subfolders(folder: Path) -> tuple[str, ...]:
    return tuple(sorted(next(os.walk(folder), ("", [], []))[1])) if os.path.isdir(folder) else ()
