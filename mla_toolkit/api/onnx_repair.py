"""mla-onnx repair: add the tanh that a SAC model's deterministic output lacks."""

import os
from pathlib import Path

from mla_toolkit import files
from mla_toolkit.errors import ToolkitError
from mla_toolkit.models.reading import read_model
from mla_toolkit.models.repair import Repair, repair


def repair_model(path: str | os.PathLike[str], out: str | os.PathLike[str]) -> Repair | None:
    """Write the repaired model to `out`, once it is verified. None: there was nothing to add."""
    refuse_other_suffix(Path(out))
    model = read_model(path)
    if not model.deterministic_is_unsquashed:
        return None
    repaired = repair(model)
    files.write_bytes(out, repaired.data)
    return repaired


def refuse_other_suffix(out: Path) -> None:
    """Unity imports by suffix, and a slip must not overwrite a checkpoint."""
    if out.suffix.lower() != ".onnx":
        raise ToolkitError(f"{out} is no name for a model.", "Give -o a name that ends in .onnx.")
