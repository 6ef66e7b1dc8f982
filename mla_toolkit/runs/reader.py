"""Finding the models in a run's folder, and the checkpoints that they came from."""

import filecmp
import re
from pathlib import Path

from mla_toolkit.errors import ToolkitError
from mla_toolkit.runs.labels import read_labels
from mla_toolkit.runs.layout import BehaviorFolder
from mla_toolkit.runs.status import records_of


def behavior_folders(path: Path) -> list[BehaviorFolder]:
    """Those with checkpoints or numbered models: `path` itself, or else the ones within it."""
    if path.name in ("", ".."):
        path = path.resolve()
    try:
        if _holds_a_behavior(own := BehaviorFolder(path)):
            return [own]
        inner = (BehaviorFolder(each) for each in sorted(path.iterdir()) if each.is_dir())
        return [folder for folder in inner if _holds_a_behavior(folder)]
    except OSError as error:
        raise ToolkitError(
            f"Cannot read {error.filename}: {error.strerror}.", "Check the folder's permissions."
        ) from error


def _holds_a_behavior(folder: BehaviorFolder) -> bool:
    return bool(folder.latest_checkpoint.is_file() or folder.steps(".pt") or folder.steps(".onnx"))


def latest_step(folder: BehaviorFolder) -> int | None:
    """How far the behavior has trained, by its checkpoints."""
    step = read_labels(folder.latest_checkpoint).step
    return max(steps_of(folder, ".pt"), default=None) if step is None else step


def steps_of(folder: BehaviorFolder, suffix: str) -> list[int]:
    """The steps of this run's numbered files, the latest first.

    mlagents-learn's --force leaves the files of the run before, whose steps may well be higher.
    """
    reached, records = read_labels(folder.latest_checkpoint).step, records_of(folder)
    recorded = {record.step for record in records}
    began = min((record.created for record in records), default=0.0)

    def is_left_over(step: int) -> bool:
        if reached is not None and step > reached:  # checkpoint.pt is always the last one written
            return True
        path = folder.numbered(step, suffix)
        return step not in recorded and step != reached and _modified(path) < began

    return [step for step in folder.steps(suffix) if not is_left_over(step)]


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:  # a run under way has just dropped it
        return 0.0


def checkpoints_of(folder: BehaviorFolder) -> list[Path]:
    """The latest first."""
    paths = [
        folder.latest_checkpoint,
        *(folder.numbered(n, ".pt") for n in steps_of(folder, ".pt")),
    ]
    return [path for path in paths if path.is_file()]


def models_of(folder: BehaviorFolder) -> list[Path]:
    """The final one first, then the numbered ones from the latest down."""
    paths = [folder.latest_model, *(folder.numbered(n, ".onnx") for n in steps_of(folder, ".onnx"))]
    return [path for path in paths if path.is_file()]


def _name_without_step(file: Path) -> str:
    return re.sub(r"(?<=.)-[0-9]+$", "", file.stem)


def folder_of(file: Path) -> BehaviorFolder | None:
    """The behavior's folder that a model or checkpoint belongs to, if it lies in a run."""
    parent = file.parent if file.parent.name not in ("", "..") else file.parent.resolve()
    for name in (file.stem, file.stem.removesuffix("-best")):
        if file.suffix == ".onnx" and (parent / name).is_dir():
            return BehaviorFolder(parent / name)
    own = BehaviorFolder(parent)
    named = file.name in (own.latest_checkpoint.name, own.best_checkpoint.name)
    return own if named or _name_without_step(file) == own.behavior != file.stem else None


def behavior_of_file(file: Path) -> str:
    """The behavior that a model or checkpoint seems to be for, from its name and its folder."""
    folder = folder_of(file)
    return folder.behavior if folder else _name_without_step(file).removesuffix("-best")


def likely_checkpoints(model: Path) -> list[Path]:
    """The checkpoints that a model may have come from, the likeliest first."""
    folder = folder_of(model)
    if folder is None:
        paths = [model.with_suffix(".pt")]
    elif model.name == folder.best_model.name:
        paths = [folder.best_checkpoint]
    elif (step := step_of(model, folder)) is None:
        paths = checkpoints_of(folder)
    elif (own := folder.numbered(step, ".pt")).exists() or [step] != steps_of(folder, ".onnx")[:1]:
        paths = [own]
    else:  # people keep checkpoint.pt and delete the numbered ones
        paths = [folder.latest_checkpoint]
    return [path for path in paths if path.is_file()]


def step_of(model: Path, folder: BehaviorFolder) -> int | None:
    """A numbered model's step. The final model is a copy of a numbered one."""
    if numbered := re.fullmatch(rf"{re.escape(folder.behavior)}-([0-9]+)", model.stem):
        return int(numbered[1]) if int(numbered[1]) in folder.steps(".onnx") else None
    copies = (n for n in folder.steps(".onnx") if same_bytes(model, folder.numbered(n, ".onnx")))
    return next(copies, None)


def exported_step(folder: BehaviorFolder) -> int | None:
    """The step of the final model, if that is as far as the behavior has trained."""
    step = step_of(folder.latest_model, folder)
    return step if step == latest_step(folder) else None


def same_bytes(first: Path, second: Path) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False
