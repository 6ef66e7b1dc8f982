"""Finding the runs and models below a folder, such as `results`."""

import fnmatch
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mla_toolkit.errors import ToolkitError
from mla_toolkit.runs.layout import EVENT_FILES, BehaviorFolder, status_path
from mla_toolkit.runs.reader import behavior_folders, models_of

MOST_FOLDERS = 20_000


@dataclass
class Holdings:
    """What a folder holds, at any depth."""

    behaviors: list[BehaviorFolder] = field(default_factory=list)
    models: list[Path] = field(default_factory=list)  # of the numbered ones, only a run's latest
    checkpoints: list[Path] = field(default_factory=list)
    numbered_models: list[Path] = field(default_factory=list)
    unreadable: list[Path] = field(default_factory=list)  # folders


def search_folder(top: Path) -> Holdings:
    """`top` may be a behavior's folder, a run, a folder of runs, or any folder with models."""
    found = Holdings()
    for folder, names in _walk(top, found.unreadable):
        models = [folder / name for name in names if name.lower().endswith(".onnx")]
        checkpoints = [folder / name for name in names if name.endswith(".pt")]
        found.checkpoints += checkpoints
        if own := _as_behavior(folder) if models or checkpoints else None:
            found.behaviors.append(own)
            found.models += models_of(own)[:1]
            numbered = {own.numbered(step, ".onnx").name for step in own.steps(".onnx")}
            found.numbered_models += [model for model in models if model.name in numbered]
            models = [model for model in models if model.name not in numbered]
        found.models += models
    found.models = sorted(set(found.models), key=lambda model: (model.parent, model.stem))
    return found


def find_runs(top: Path) -> tuple[list[Path], list[Path]]:
    """The runs at or below `top`, and the folders that could not be read."""
    runs: dict[Path, None] = {}
    unreadable: list[Path] = []
    for folder, names in _walk(top, unreadable):
        if os.path.isfile(status_path(folder)):
            runs[folder] = None
        elif (
            fnmatch.filter(names, EVENT_FILES)
            or BehaviorFolder(top).latest_checkpoint.name in names
        ):
            runs[(folder.resolve() if folder.name in ("", "..") else folder).parent] = None
    return list(runs), unreadable


def behaviors_with_curves(run: Path) -> set[str]:
    return {path.parent.name for path in run.glob(f"*/{EVENT_FILES}")}


def _as_behavior(folder: Path) -> BehaviorFolder | None:
    try:
        return next((each for each in behavior_folders(folder) if each.path.samefile(folder)), None)
    except ToolkitError:  # a folder within it cannot be read, which the walk reports
        return None


def _walk(top: Path, unreadable: list[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with the names of its files. Links are followed, and no folder comes twice."""
    waiting, seen = [top], set()
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        if len(seen) > MOST_FOLDERS:
            raise ToolkitError(
                f"{top} holds more than {MOST_FOLDERS:,} folders, the limit.",
                "Give the folder that has the runs or the models.",
            )
        try:
            names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
        except OSError:
            unreadable.append(folder)
            continue
        if folder != top and ("pyvenv.cfg" in names or "conda-meta" in names):
            continue  # Python's packages bring hundreds of sample models
        inner = [name for name in names if os.path.isdir(folder / name)]
        yield folder, sorted(set(names) - set(inner))
        caches = ("Library", "Temp") if "Assets" in inner else ()
        waiting += [folder / name for name in reversed(inner) if name not in caches]
