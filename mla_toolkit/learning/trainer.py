"""Saving and resuming that lose no work, for any of stock's trainers."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import attr
from mlagents.trainers.policy.checkpoint_manager import ModelCheckpointManager
from mlagents.trainers.settings import TrainerSettings
from mlagents.trainers.trainer.rl_trainer import RLTrainer
from mlagents_envs.logging_util import get_logger
from mlagents_envs.timers import hierarchical_timer

from mla_toolkit import dependencies
from mla_toolkit.checkpoints.state import State, snapshot
from mla_toolkit.errors import ToolkitError
from mla_toolkit.files import WriteError
from mla_toolkit.learning import status
from mla_toolkit.learning.best import BestSoFar
from mla_toolkit.learning.saver import SafeModelSaver

logger = get_logger(__name__)


class SafeSaving(RLTrainer):
    """Put this in front of a trainer class: `class Safe(SafeSaving, PPOTrainer)`."""

    model_saver: SafeModelSaver

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.is_training:
            dependencies.load_onnxruntime()  # or hours of training would end with no model
        self.model_saver.training = self.is_training
        self.best = BestSoFar(self.brain_name, self._snapshot)
        self.before_checkpoint: Callable[[], None] | None = None
        self.weights_suspect = False  # learning went wrong, so the last checkpoint is the better
        self.save_error: ToolkitError | None = None  # why `save_model` saved nothing
        self.exported = False  # the latest checkpoint has its model
        self._changing = threading.Lock()
        self._next_in_line = threading.Lock()

    @staticmethod
    def create_model_saver(
        trainer_settings: TrainerSettings, model_path: str, load: bool
    ) -> SafeModelSaver:
        return SafeModelSaver(trainer_settings, model_path, load)

    def advance(self) -> None:
        with self._turn():
            try:
                super().advance()
            except ToolkitError:
                self.weights_suspect = True
                raise

    def end_episode(self) -> None:
        with self._turn():
            super().end_episode()

    def save_model(self) -> None:
        """Save at exit. This raises nothing, since other behaviors are saved after it."""
        with self._turn():
            if not self.model_saver.ready:
                return
            if self.weights_suspect or self._updates_are_failing():
                logger.warning(
                    f"{self.brain_name} is not saved, so that its last good checkpoint stays."
                )
                return
            try:
                self.save_error = None
                self._save()
            except ToolkitError as error:
                self.save_error = error
                logger.error(f"The last checkpoint of {self.brain_name} was not saved. {error}")

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Keeps the main thread out of a trainer thread's update. With one lock alone, a thread
        that loops on `advance` would take it back before the waiter woke."""
        with contextlib.ExitStack() as held:
            with self._next_in_line:
                held.enter_context(self._changing)
            yield

    def _checkpoint(self) -> None:
        if not self.is_training or self._updates_are_failing():
            return
        try:
            self._save()
        except WriteError as error:
            logger.error(
                f"The checkpoint of step {self.get_step} was not saved. Earlier ones are intact,"
                f" and training goes on. {error}"
            )

    def _update_end_episode_stats(self, agent_id: str, optimizer: Any) -> None:
        if self.is_training:
            self.best.add_episode(self._episode_return(agent_id), self.get_step)
        super()._update_end_episode_stats(agent_id, optimizer)

    def _episode_return(self, agent_id: str) -> float:
        return float(self.collected_rewards["environment"].get(agent_id, 0))

    def _updates_are_failing(self) -> bool:
        """Whether updates keep being skipped. No checkpoint is written while they are."""
        return False

    def _save_extras(self) -> None:
        """Write what belongs with the checkpoint just written, such as the replay."""

    def _snapshot(self) -> State:
        return snapshot(self.model_saver.modules)

    def _save(self) -> None:
        with hierarchical_timer("checkpoint"):
            if self.before_checkpoint:
                self.before_checkpoint()
            saver, step, state = self.model_saver, int(self.get_step), self._snapshot()
            checkpoint = saver.write_checkpoint(state, step, self.best.recent_return)
            try:
                self._save_extras()
            except WriteError as error:
                logger.error(f"The checkpoint of step {step} is saved, but not all else. {error}")
            self.exported = saver.write_model(state, step)
            if self.exported:
                final = attr.evolve(checkpoint, file_path=str(saver.folder.latest_model))
                ModelCheckpointManager.track_final_checkpoint(self.brain_name, final)
            self._save_best(step)
            status.write_status(saver.folder.run)

    def _save_best(self, step: int) -> None:
        best = self.best
        best.judge(step)
        if best.unsaved is None or best.record is None:
            return
        if self.model_saver.write_best(
            best.unsaved, best.record["steps"], step if self.exported else None
        ):
            best.mark_saved()
