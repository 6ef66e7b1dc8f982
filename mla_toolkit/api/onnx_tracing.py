"""Tracing a model back to its checkpoint."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mla_toolkit.checkpoints.architecture import read_architecture
from mla_toolkit.checkpoints.differences import network_differences
from mla_toolkit.checkpoints.hints import read_hint
from mla_toolkit.checkpoints.loading import (
    POLICY,
    CheckpointError,
    checkpoint_step,
    load_checkpoint,
)
from mla_toolkit.findings import Finding
from mla_toolkit.models.comparison import Parity
from mla_toolkit.models.model import Model
from mla_toolkit.models.runtime import Arrays
from mla_toolkit.rules.onnx import provenance
from mla_toolkit.rules.onnx.wording import typed
from mla_toolkit.runs import reader as runs

_MOST_CHECKPOINTS = 6  # to try for a final model that is a copy of no numbered one


@dataclass(frozen=True)
class Tracing:
    findings: tuple[Finding, ...] = ()
    checkpoint: Path | None = None
    parity: Parity | None = None
    obstacle: str | None = None  # why nothing was compared


def trace_model(
    model: Model, checkpoints: Sequence[Path], given: bool, runs_well: bool, real: Arrays | None
) -> Tracing:
    """Compare with `checkpoints` in turn until one matches. `given`: the user chose it."""
    if not checkpoints:
        beside = runs.likely_checkpoints(Path(model.label))
        return Tracing(
            obstacle=f"add --checkpoint {typed(beside[0])}"
            if beside
            else "that takes its --checkpoint"
        )
    if model.version == 2:
        return Tracing(obstacle="models from before mlagents 0.26 cannot be compared")
    if not runs_well:
        return Tracing(obstacle="the faults above are in the way")
    if given:
        return _compare(model, checkpoints[0], load_checkpoint(checkpoints[0]), real)
    return _search(model, checkpoints[:_MOST_CHECKPOINTS], real)


def _search(model: Model, checkpoints: Sequence[Path], real: Arrays | None) -> Tracing:
    folder = runs.folder_of(Path(model.label))
    own_step = runs.step_of(Path(model.label), folder) if folder else None
    best = Tracing(obstacle="the run has no readable checkpoint of its step")
    found: list[Finding] = []
    for path in checkpoints:
        try:
            contents = load_checkpoint(path)
            step = checkpoint_step(contents)
            if folder and path == folder.latest_checkpoint and own_step not in (None, step):
                continue
            tracing = _compare(model, path, contents, real)
        except CheckpointError as error:
            found.append(provenance.unreadable(path, error))
            continue
        if tracing.parity and tracing.parity.passed:
            best = tracing
            found += _later_training(model, path, step)
            break
        best = best if best.parity else tracing
    return replace(best, findings=(*best.findings, *found))


def _compare(model: Model, path: Path, contents: Mapping[str, Any], real: Arrays | None) -> Tracing:
    from mla_toolkit.checkpoints.parity import check_parity

    parity = check_parity(model, contents[POLICY], str(path), real)
    hint, stored = read_hint(path), read_architecture(contents[POLICY], str(path))
    stale = network_differences(stored, hint.network) if hint.network else []
    findings = (
        *provenance.check_parity(model.label, path, parity, hint.threaded),
        *provenance.check_configuration(hint.place, stale),
    )
    return Tracing(findings, path, parity)


def _later_training(model: Model, checkpoint: Path, step: int | None) -> Iterator[Finding]:
    folder = runs.folder_of(checkpoint)
    if folder and step is not None and checkpoint != folder.best_checkpoint:
        latest = max(folder.steps(".pt"), default=step)
        if latest > step:
            yield provenance.older_model(model.label, step, latest, folder.path)
