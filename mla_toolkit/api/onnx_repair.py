"""mla-onnx repair: add SAC's missing tanh, and lay out entities for the game's library."""

import os
from pathlib import Path

from mla_toolkit import files
from mla_toolkit.errors import ToolkitError
from mla_toolkit.models.host import host_named
from mla_toolkit.models.reading import read_model
from mla_toolkit.models.repair import Repair, repair


def repair_model(
    path: str | os.PathLike[str], out: str | os.PathLike[str], *, runtime: str | None = None
) -> Repair | None:
    """Write the repaired model to `out`, once it is verified. None: there was nothing to repair.

    With `runtime`, as in `check_model`, Buffer Sensor inputs get that library's layout.
    """
    refuse_other_suffix(Path(out))
    barracuda = None if runtime is None else host_named(runtime).is_barracuda
    repaired = repair(read_model(path), barracuda)
    if repaired is not None:
        files.write_bytes(out, repaired.data)
    return repaired


def is_folder_for_models(out: Path) -> bool:
    """False for an .onnx file. Any other file is refused."""
    if os.path.isdir(out) or not (out.suffix or os.path.exists(out)):
        return True
    refuse_other_suffix(out)
    return False


def refuse_other_suffix(out: Path) -> None:
    """Unity imports by suffix, and a slip must not overwrite a checkpoint."""
    if out.suffix.lower() != ".onnx":
        raise ToolkitError(f"{out} is no name for a model.", "Give -o a name that ends in .onnx.")
