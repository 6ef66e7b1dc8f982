"""One behavior's files: each is written whole or not at all, and only from finite state."""

import contextlib
import io
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import attr
import torch
from mlagents.trainers.model_saver.torch_model_saver import TorchModelSaver
from mlagents.trainers.policy.checkpoint_manager import ModelCheckpoint, ModelCheckpointManager
from mlagents.trainers.settings import TrainerSettings
from mlagents.trainers.training_status import StatusType
from mlagents_envs.logging_util import get_logger

from mla_toolkit import files
from mla_toolkit.checkpoints.export import export_policy
from mla_toolkit.checkpoints.loading import POLICY, CheckpointError
from mla_toolkit.checkpoints.state import (
    LARGEST_SUSPECT_WEIGHT,
    LARGEST_WEIGHT,
    State,
    first_diverged_layer,
    first_non_finite,
)
from mla_toolkit.errors import ToolkitError
from mla_toolkit.findings.commands import command
from mla_toolkit.learning import restoring, status
from mla_toolkit.learning.update_guard import TrainingDiverged
from mla_toolkit.runs.labels import RUN_KEY, TRUE_IMAGES, UNITY
from mla_toolkit.runs.layout import BehaviorFolder
from mla_toolkit.runs.reader import exported_step
from mla_toolkit.runs.status import records_of
from mla_toolkit.specs import BehaviorSpec
from mla_toolkit.upstream.logs import ROUTINE
from mla_toolkit.upstream.specs import from_mlagents

logger = get_logger(__name__)

RUN_FORMAT = 1


@dataclass(frozen=True)
class Restored:
    path: Path
    resumed: bool  # or only initialized from
    keys: frozenset[str]


class _Start(NamedTuple):
    path: Path
    state: State
    resumed: bool


def remove_partial_files(folder: Path) -> None:
    """Those of a killed run. One may be a whole replay."""
    for path in folder.glob(f".*{files.PARTIAL_SUFFIX}"):
        with contextlib.suppress(OSError):
            path.unlink()


class SafeModelSaver(TorchModelSaver):
    def __init__(self, settings: TrainerSettings, model_path: str, load: bool = False) -> None:
        super().__init__(settings, model_path, load)
        self.settings = settings
        self.folder = BehaviorFolder(Path(model_path))
        self.restored: Restored | None = None
        self.ready = False  # the modules hold what they should, so saving them loses nothing
        self.training = True
        self.barracuda = False  # the game's package is 2.x, which lays entities out differently
        self.source = UNITY
        self.true_images = False
        self.exported_step: int | None = None  # the step of which every file is on disk

    @cached_property
    def _start(self) -> _Start | None:
        if self.load and (found := restoring.newest_intact(self.folder)):
            return _Start(*found, resumed=True)
        if self.initialize_path is None:
            return None
        path = Path(self.initialize_path)
        return _Start(path, restoring.read_intact(path), resumed=False)

    def starting_point(self) -> Restored | None:
        """What `initialize_or_load` is going to load."""
        start = self._start
        return start and Restored(start.path, start.resumed, frozenset(start.state))

    def initialize_or_load(self, policy: None = None) -> None:
        self.ready = False
        start, self.restored = self._start, self.starting_point()
        del self._start  # it holds a whole checkpoint
        if start and start.resumed:
            self._resume(start.path, start.state)
        elif start:
            restoring.initialize(self.modules, self._spec, start.state, start.path)
            logger.info(f"Initialized from {start.path}. Starting training from step 0.")
        elif self.load and not self.training:
            raise CheckpointError(
                f"{self.folder.path} has no checkpoint to play.", "Train it before --inference."
            )
        if self.load and not (start and start.resumed):
            logger.warning(
                f"{self.folder.path} has no checkpoint yet, so {self.folder.behavior} starts from"
                " step 0."
            )
        self.ready = True

    def serialized(self, state: State, suspect: bool = False) -> bytes:
        """A checkpoint's bytes. Weights that are shown to be bad are refused."""
        limit = LARGEST_SUSPECT_WEIGHT if suspect else LARGEST_WEIGHT
        entry, values = first_non_finite(state), "NaN or infinite values"
        if entry is None:
            entry, values = first_diverged_layer(state, limit), f"weights above {limit:g}"
        if entry is not None:
            raise TrainingDiverged(
                f"{self.folder.behavior} has diverged: it has {values} in {entry}, so it was not"
                " saved. Its earlier checkpoints are intact.",
                "Lower learning_rate, keep observations and rewards near [-1, 1], and go on with"
                " --resume.",
            )
        record = {"format": RUN_FORMAT, "source": self.source}
        if self.true_images:
            record["images"] = TRUE_IMAGES
        # torch reports a full disk as an obscure RuntimeError when it writes the file itself.
        buffer = io.BytesIO()
        torch.save(state | {RUN_KEY: record}, buffer)
        return buffer.getvalue()

    def write_latest(self, data: bytes) -> None:
        """Written before any other file, so that it is the newest wherever a kill falls."""
        remove_partial_files(self.folder.path)
        files.write_bytes(self.folder.latest_checkpoint, data)
        status.write_status(self.folder.run)

    def write_numbered(
        self, state: State, data: bytes, step: int, reward: float | None
    ) -> bytes | None:
        """Write this step's checkpoint and models, and drop the surplus. Returns the model."""
        folder, model = self.folder, None
        checkpoint, numbered = folder.numbered(step, ".pt"), folder.numbered(step, ".onnx")
        if reward is None:  # no episode has ended since a resume
            reward = next((each.reward for each in records_of(folder) if each.step == step), None)
        record = ModelCheckpoint(step, str(numbered), reward, time.time(), [str(checkpoint)])
        files.write_bytes(checkpoint, data)
        try:
            exported = self._export(state, numbered)
            files.write_bytes(folder.latest_model, exported)
        except Exception as error:  # the exporter's faults are of any type, and none may end a run
            again = command("mla-onnx", "export", checkpoint, "-o", folder.latest_model)
            logger.error(
                f"The checkpoint of step {step} is saved, but {folder.latest_model} was not written"
                f" from it: {error} To try again, run: {again}"
            )
        else:
            model, final = exported, attr.evolve(record, file_path=str(folder.latest_model))
            ModelCheckpointManager.track_final_checkpoint(folder.behavior, final)
            logger.info(
                f"Exported and verified {numbered}, and copied it to {folder.latest_model}",
                extra=ROUTINE,
            )
        self._record(record)
        return model

    def write_best(self, state: State, model: bytes | None) -> bool:
        """`model` is that of `state`, where it has been exported already."""
        folder = self.folder
        try:
            with files.atomic_path(folder.best_model) as new_model:
                new_model.write_bytes(model or self._export(state, new_model))
                with files.atomic_path(folder.best_checkpoint) as new_checkpoint:
                    new_checkpoint.write_bytes(self.serialized(state))
                    # Two files cannot change at once. A kill may find no model, but no wrong one.
                    folder.best_model.unlink(missing_ok=True)
        except Exception as error:
            logger.error(f"{folder.best_model} was not written: {error}")
            return False
        return True

    @property
    def _spec(self) -> BehaviorSpec:
        return from_mlagents(self.policy.behavior_spec)

    def _resume(self, path: Path, state: State) -> None:
        if (version := state.get(RUN_KEY, {}).get("format", 0)) > RUN_FORMAT:
            raise ToolkitError(
                f"{path} has run format {version}, and this mla-toolkit reads up to {RUN_FORMAT}.",
                "Upgrade mla-toolkit.",
            )
        names = self.modules if self.training else (POLICY, restoring.STEP)
        restoring.resume({name: self.modules[name] for name in names}, self._spec, state, path)
        if path == self.folder.latest_checkpoint:
            self.exported_step = exported_step(self.folder)
        if self.initialize_path is not None:
            logger.info(f"Ignoring init_path {self.initialize_path}, since the run is resumed.")
        logger.info(f"Resuming training from step {self.policy.get_current_step()} of {path}.")

    def _export(self, state: State, path: Path) -> bytes:
        options: dict[str, Any] = {"barracuda": self.barracuda, "source": self.source}
        return export_policy(state[POLICY], self._spec, path, **options).data

    def _record(self, checkpoint: ModelCheckpoint) -> None:
        """Keep stock's list by step, not by its paths: in a copied run they name the original."""
        records = ModelCheckpointManager.get_checkpoints(self.folder.behavior)
        kept = [record for record in records if record["steps"] != checkpoint.steps]
        kept.append(attr.asdict(checkpoint))
        older = (
            kept[: -self.settings.keep_checkpoints] if self.settings.keep_checkpoints > 0 else []
        )
        # After a failed export, the model still needs the checkpoint that it came from.
        final = status.entry(self.folder.behavior).get(StatusType.FINAL_CHECKPOINT.value) or {}
        surplus = [record for record in older if record["steps"] != final.get("steps")]
        records[:] = [record for record in kept if record not in surplus]
        status.write_status(self.folder.run)
        for record in surplus:
            for suffix in (".onnx", ".pt"):
                with contextlib.suppress(OSError):  # gone already, or open in another program
                    self.folder.numbered(record["steps"], suffix).unlink()
