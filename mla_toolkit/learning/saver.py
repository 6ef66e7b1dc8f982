"""One behavior's files: each is written whole or not at all, and only from finite state."""

import contextlib
import io
import time
from dataclasses import dataclass
from pathlib import Path

import attr
import torch
from mlagents.trainers.model_saver.torch_model_saver import TorchModelSaver
from mlagents.trainers.policy.checkpoint_manager import ModelCheckpoint, ModelCheckpointManager
from mlagents.trainers.settings import TrainerSettings
from mlagents_envs.logging_util import get_logger

from mla_toolkit import files
from mla_toolkit.checkpoints.export import export_policy
from mla_toolkit.checkpoints.loading import POLICY, CheckpointError
from mla_toolkit.checkpoints.state import (
    LARGEST_WEIGHT,
    State,
    first_diverged_layer,
    first_non_finite,
)
from mla_toolkit.errors import ToolkitError
from mla_toolkit.learning import restoring, status
from mla_toolkit.runs.layout import BehaviorFolder
from mla_toolkit.specs import BehaviorSpec
from mla_toolkit.upstream.specs import from_mlagents

logger = get_logger(__name__)


@dataclass(frozen=True)
class Restored:
    path: Path
    resumed: bool  # or only initialized from
    keys: frozenset[str]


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

    def initialize_or_load(self, policy: None = None) -> None:
        self.ready = False
        found = restoring.newest_intact(self.folder) if self.load else None
        if found:
            self._resume(*found)
        elif self.initialize_path is not None:
            self._initialize(Path(self.initialize_path))
        elif self.load and not self.training:
            raise CheckpointError(
                f"{self.folder.path} has no checkpoint to play.", "Train it before --inference."
            )
        if self.load and not found:
            logger.warning(
                f"{self.folder.path} has no checkpoint yet, so {self.folder.behavior} starts from"
                " step 0."
            )
        self.ready = True

    def write_checkpoint(self, state: State, step: int, reward: float | None) -> ModelCheckpoint:
        """Write `state` as the latest checkpoint and a numbered one, and drop the surplus."""
        data = self._serialized(state)
        numbered = self.folder.numbered(step, ".pt")
        remove_partial_files(self.folder.path)
        # In this order, checkpoint.pt is the newest wherever a kill falls.
        files.write_bytes(self.folder.latest_checkpoint, data)
        files.write_bytes(numbered, data)
        model = self.folder.numbered(step, ".onnx")
        checkpoint = ModelCheckpoint(step, str(model), reward, time.time(), [str(numbered)])
        self._record(checkpoint)
        return checkpoint

    def write_model(self, state: State, step: int) -> bool:
        """Export the numbered model and the latest one. Return whether they were written."""
        numbered = self.folder.numbered(step, ".onnx")
        try:
            self._export(state, numbered)
            files.write_bytes(self.folder.latest_model, numbered.read_bytes())
        except Exception as error:  # the exporter's faults are of any type, and none may end a run
            logger.error(
                f"The checkpoint of step {step} is saved, but {self.folder.latest_model} was not"
                f" written from it: {error} To try again, run: mla-onnx export"
                f" {self.folder.latest_checkpoint}"
            )
            return False
        logger.info(
            f"Exported and verified {numbered}, and copied it to {self.folder.latest_model}"
        )
        return True

    def write_best(self, state: State, step: int, exported_step: int | None) -> bool:
        try:
            files.write_bytes(self.folder.best_checkpoint, self._serialized(state))
            if step == exported_step:
                files.write_bytes(self.folder.best_model, self.folder.latest_model.read_bytes())
            else:
                self._export(state, self.folder.best_model)
        except Exception as error:
            logger.error(f"{self.folder.best_model} was not written: {error}")
            return False
        return True

    @property
    def _spec(self) -> BehaviorSpec:
        return from_mlagents(self.policy.behavior_spec)

    def _resume(self, path: Path, state: State) -> None:
        names = self.modules if self.training else (POLICY, restoring.STEP)
        restoring.resume({name: self.modules[name] for name in names}, self._spec, state, path)
        self.restored = Restored(path, True, frozenset(state))
        if self.initialize_path is not None:
            logger.info(f"Ignoring init_path {self.initialize_path}, since the run is resumed.")
        logger.info(f"Resuming training from step {self.policy.get_current_step()} of {path}.")

    def _initialize(self, path: Path) -> None:
        state = restoring.read_intact(path)
        restoring.initialize(self.modules, self._spec, state, path)
        self.restored = Restored(path, False, frozenset(state))
        logger.info(f"Initialized from {path}. Starting training from step 0.")

    def _serialized(self, state: State) -> bytes:
        entry, values = first_non_finite(state), "NaN or infinite values"
        if entry is None:
            entry, values = first_diverged_layer(state[POLICY]), f"weights above {LARGEST_WEIGHT:g}"
        if entry is not None:
            raise ToolkitError(
                f"{self.folder.behavior} has diverged: it has {values} in {entry}, so it was not"
                " saved. Its earlier checkpoints are intact.",
                "Lower learning_rate, keep observations and rewards near [-1, 1], and go on with"
                " --resume.",
            )
        # torch reports a full disk as an obscure RuntimeError when it writes the file itself.
        buffer = io.BytesIO()
        torch.save(state, buffer)
        return buffer.getvalue()

    def _export(self, state: State, path: Path) -> None:
        export_policy(state[POLICY], self._spec, path, barracuda=self.barracuda)

    def _record(self, checkpoint: ModelCheckpoint) -> None:
        """Keep stock's list by step, not by its paths: in a copied run they name the original."""
        records = ModelCheckpointManager.get_checkpoints(self.folder.behavior)
        kept = [record for record in records if record["steps"] != checkpoint.steps]
        kept.append(attr.asdict(checkpoint))
        surplus = (
            kept[: -self.settings.keep_checkpoints] if self.settings.keep_checkpoints > 0 else []
        )
        records[:] = kept[len(surplus) :]
        status.write_status(self.folder.run)
        for record in surplus:
            for suffix in (".pt", ".onnx"):
                with contextlib.suppress(OSError):  # gone already, or open in another program
                    self.folder.numbered(record["steps"], suffix).unlink()
