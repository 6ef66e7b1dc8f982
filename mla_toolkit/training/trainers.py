"""Choosing the trainer that mla-learn runs for a behavior."""

from collections.abc import Collection
from pathlib import Path

import attr
from mlagents.plugins import all_trainer_types
from mlagents.trainers.settings import RunOptions, TrainerSettings
from mlagents.trainers.trainer import Trainer

# Imported first, the modules of these two fail on a cycle within mlagents.
from mlagents.trainers.trainer.trainer_factory import GhostController, GhostTrainer
from mlagents.trainers.training_status import StatusType
from mlagents_envs.logging_util import get_logger

from mla_toolkit.algorithms.poca.trainer import QuickPOCATrainer
from mla_toolkit.algorithms.ppo.trainer import QuickPPOTrainer
from mla_toolkit.algorithms.sac.settings import TRAINER_NAME, HardenedSACSettings
from mla_toolkit.algorithms.sac.stock_trainer import StockSACTrainer
from mla_toolkit.algorithms.sac.trainer import HardenedSACTrainer
from mla_toolkit.learning import status
from mla_toolkit.learning.stock_update import StockPOCATrainer, StockPPOTrainer

logger = get_logger(__name__)


class SelfPlayTrainer(GhostTrainer):
    """Keeps the Elo in the run's status up to date, so that every checkpoint has it."""

    def change_current_elo(self, change: float) -> None:
        super().change_current_elo(change)
        self._note_elo()

    def change_opponent_elo(self, change: float) -> None:
        super().change_opponent_elo(change)  # the opponent may be the current policy
        self._note_elo()

    def _note_elo(self) -> None:
        status.entry(self.brain_name)[StatusType.ELO.value] = self.current_elo


_REPLACEMENTS = {
    "ppo": QuickPPOTrainer,
    "poca": QuickPOCATrainer,
    "sac": HardenedSACTrainer,
    TRAINER_NAME: HardenedSACTrainer,
}
_STOCK = {"ppo": StockPPOTrainer, "poca": StockPOCATrainer, "sac": StockSACTrainer}


@attr.s(auto_attribs=True)
class TrainerMaker:
    options: RunOptions
    seed: int
    stock_types: Collection[str] = ()  # the trainer types that keep stock's own update
    ghosts: GhostController = attr.Factory(GhostController)

    def make(self, behavior: str, settings: TrainerSettings, lesson_length: int) -> Trainer:
        run = self.options.checkpoint_settings
        training, path = not run.inference, str(Path(run.write_path, behavior))
        name = settings.trainer_type
        kind = (_STOCK if name in self.stock_types else _REPLACEMENTS).get(name)
        if name == "sac" and kind is HardenedSACTrainer:
            written = attr.asdict(settings.hyperparameters, recurse=False)
            hardened = HardenedSACSettings(**written, normalized_critics=False)
            settings = attr.evolve(settings, hyperparameters=hardened)
            logger.info(
                f"{behavior}: training sac with the hardened trainer; --stock-sac opts out."
                " A new run with `trainer_type: hardened_sac` also gets critics that need fewer"
                " steps."
            )
        kind = kind or all_trainer_types[name]
        trainer = kind(behavior, lesson_length, settings, training, run.resume, self.seed, path)
        if settings.self_play is None:
            return trainer
        return SelfPlayTrainer(
            trainer, behavior, self.ghosts, lesson_length, settings, training, path
        )
