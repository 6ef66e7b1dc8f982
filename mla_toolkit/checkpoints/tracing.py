"""Tracing a model back to its checkpoint, and comparing the two."""

import filecmp
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mla_toolkit.checkpoints.architecture import read_architecture
from mla_toolkit.checkpoints.differences import network_differences
from mla_toolkit.checkpoints.hints import read_hint
from mla_toolkit.checkpoints.loading import (
    POLICY,
    CheckpointError,
    checkpoint_step,
    load_checkpoint,
    was_updated,
)
from mla_toolkit.checkpoints.parity import check_parity
from mla_toolkit.models.model import Model
from mla_toolkit.models.runtime import Arrays
from mla_toolkit.runs import reader as runs
from mla_toolkit.runs.origin import (
    Origin,
    Sought,
    as_status_records,
    at_step,
    checkpoint_trained_on,
    origin_by_files,
)
from mla_toolkit.runs.searching import Holdings
from mla_toolkit.upstream import state_keys as keys

Digests = Mapping[str, bytes]  # of weights, by key

_MOST_COMPARISONS = 6  # of checkpoints that share their layers, as those before an update do


class Tracer:
    """It remembers what each checkpoint held, so that many models cost one search."""

    def __init__(self) -> None:
        self._digests: dict[Path, Digests | CheckpointError] = {}

    def to_file(self, model: Model, checkpoint: Path, real: Arrays | None) -> Origin:
        return _compared(model, checkpoint, Sought.AS_GIVEN_FILE, real)

    def within_run(self, model: Model, real: Arrays | None, copy: Path | None = None) -> Origin:
        """`copy` is the file in a run that a model from elsewhere is identical to."""
        path = Path(model.label)
        origin = origin_by_files(copy or path, Sought.BESIDE_THE_MODEL)
        likely = runs.likely_checkpoints(copy or path) if origin.checkpoint else []
        match = self._match(model, likely, Sought.BESIDE_THE_MODEL, real)
        tried = {each: self._digests.get(each) for each in likely}
        unreadable = tuple((p, e) for p, e in tried.items() if isinstance(e, CheckpointError))
        readable = [each for each in likely if each not in dict(unreadable)]
        found = match or as_status_records(origin, path)
        if found is None and readable:
            found = _compared(model, readable[0], Sought.BESIDE_THE_MODEL, real)
        found = found or at_step(replace(origin, checkpoint=None), origin.step, path)
        return replace(found, unreadable=unreadable)

    def within_folder(self, model: Model, holdings: Holdings, real: Arrays | None) -> Origin | None:
        """None where the folder holds neither a copy of the model nor its weights."""
        copies = [
            each
            for each in (*holdings.models, *holdings.numbered_models)
            if runs.folder_of(each) and _same_bytes(Path(model.label), each)
        ]
        by_copy = self.within_run(model, real, copies[0]) if copies else None
        if by_copy and by_copy.parity and by_copy.parity.passed:
            return by_copy
        name = runs.behavior_of_file(Path(model.label))
        likeliest_first = sorted(  # checkpoint.pt is replaced when the run goes on
            holdings.checkpoints,
            key=lambda each: (runs.behavior_of_file(each) != name, each.stem == "checkpoint"),
        )
        return self._match(model, likeliest_first, Sought.IN_GIVEN_FOLDER, real) or by_copy

    def _match(
        self, model: Model, checkpoints: Iterable[Path], sought: Sought, real: Arrays | None
    ) -> Origin | None:
        alike = self._with_weights_of(model, checkpoints)
        for _, path in zip(range(_MOST_COMPARISONS), alike, strict=False):
            try:
                origin = _compared(model, path, sought, real)
            except CheckpointError as error:
                self._digests[path] = error
                continue
            if origin.parity and origin.parity.passed:
                return origin
        return None

    def _with_weights_of(self, model: Model, checkpoints: Iterable[Path]) -> Iterator[Path]:
        """The exporter folds some weights and renames others, so only the rest can tell."""
        named = {keys.canonical(name): _digest(value) for name, value in model.weights.items()}
        for path in checkpoints:
            if path not in self._digests:
                self._digests[path] = _read_digests(path)
            stored = self._digests[path]
            if isinstance(stored, CheckpointError):
                continue
            if all(stored[key] == named[key] for key in stored.keys() & named.keys()):
                yield path


def _read_digests(path: Path) -> Digests | CheckpointError:
    try:
        state = load_checkpoint(path)[POLICY]
        read_architecture(state, str(path))
    except CheckpointError as error:
        return error
    return {key: _digest(value.float().numpy(force=True)) for key, value in _layers(state)}


def _layers(state: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    weights = keys.policy_weights(state).items()
    return ((key, value) for key, value in weights if hasattr(value, "numpy"))


def _digest(weight: np.ndarray) -> bytes:
    return hashlib.sha256(weight.astype(np.float32).tobytes()).digest()


def _same_bytes(first: Path, second: Path) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def _compared(model: Model, path: Path, sought: Sought, real: Arrays | None) -> Origin:
    contents = load_checkpoint(path)
    parity = check_parity(model, contents[POLICY], str(path), real)
    hint, stored = read_hint(path), read_architecture(contents[POLICY], str(path))
    origin = Origin(
        sought,
        path,
        runs.folder_of(path),
        parity=parity,
        threaded=hint.threaded,
        stale_settings=tuple(network_differences(stored, hint.network) if hint.network else ()),
        settings_place=hint.place,
    )
    if not parity.passed:  # what the checkpoint tells is then not about this model
        return origin
    step = checkpoint_step(contents)
    origin = replace(
        origin, step=step, updated=was_updated(contents), trained_on=checkpoint_trained_on(path)
    )
    return origin if sought is Sought.AS_GIVEN_FILE else at_step(origin, step, Path(model.label))
