"""Advice that several of these rules share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from mla_toolkit.findings.commands import command
from mla_toolkit.models import names

if TYPE_CHECKING:
    from mla_toolkit.models.model import Model

EARLIER_CHECKPOINT = (
    "Use an earlier checkpoint of the run. `mla-validate` with the environment finds the"
    " observations and rewards that usually cause this."
)
MAY_NEED_SHAPES = "If the agent has several sensors or an image, add --project to this command."


def run_mla_onnx(job: str, *words: object) -> str:
    """The end of a fix. Every command that these rules advise is made here."""
    return f"Run: {command('mla-onnx', job, *map(_not_a_flag, words))}"


def _not_a_flag(word: object) -> object:
    return f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else word


def folder_name(path: Path) -> str:
    """For a sentence, where a bare dot would be lost."""
    return {".": "the current folder", "..": "the folder above"}.get(str(path), str(path))


def export_again(model: Model, checkpoint: Path | None) -> str:
    """The fix for a graph that is not as Unity needs it."""
    if model.version == 2:
        return "Train it again with mlagents 0.26 or later."
    if checkpoint is not None:
        run = run_mla_onnx("export", checkpoint, "-o", Path(model.label))
        return f"Export it again from its checkpoint. {run}"
    if model.is_from_mlagents:
        return (
            "Export it again from its checkpoint with `mla-onnx export`. To find that checkpoint,"
            " add --checkpoint with your results folder to `mla-onnx check`."
        )
    return f"mlagents did not make this model. {names.WHAT_UNITY_NEEDS}"
