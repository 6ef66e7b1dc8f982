"""Choosing the trainer that mla-learn runs for a behavior."""

from pathlib import Path

import attr
from mlagents.plugins import all_trainer_types
from mlagents.trainers.settings import RunOptions, TrainerSettings
from mlagents.trainers.trainer import Trainer

# Imported first, the modules of these two fail on a cycle within mlagents.
from mlagents.trainers.trainer.trainer_factory import GhostController, GhostTrainer
from mlagents.trainers.training_status import StatusType
from mlagents_envs.logging_util import get_logger

from mla_toolkit.algorithms.poca.trainer import GuardedPOCATrainer
from mla_toolkit.algorithms.ppo.trainer import GuardedPPOTrainer
from mla_toolkit.algorithms.sac.settings import TRAINER_NAME, HardenedSACSettings
from mla_toolkit.algorithms.sac.stock_trainer import StockSACTrainer
from mla_toolkit.algorithms.sac.trainer import HardenedSACTrainer
from mla_toolkit.learning import status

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
    "ppo": GuardedPPOTrainer,
    "poca": GuardedPOCATrainer,
    "sac": StockSACTrainer,
    TRAINER_NAME: HardenedSACTrainer,
}


@attr.s(auto_attribs=True)
class TrainerMaker:
    options: RunOptions
    seed: int
    stock_sac: bool
    ghosts: GhostController = attr.Factory(GhostController)

    def make(self, behavior: str, settings: TrainerSettings, lesson_length: int) -> Trainer:
        run = self.options.checkpoint_settings
        training, path = not run.inference, str(Path(run.write_path, behavior))
        if settings.trainer_type == "sac" and not self.stock_sac:
            kind = HardenedSACTrainer
            hardened = HardenedSACSettings(**attr.asdict(settings.hyperparameters, recurse=False))
            settings = attr.evolve(settings, hyperparameters=hardened)
            logger.info(
                f"{behavior}: training sac with the hardened trainer; --stock-sac opts out."
            )
        else:
            kind = _REPLACEMENTS.get(
                settings.trainer_type, all_trainer_types[settings.trainer_type]
            )
        trainer = kind(behavior, lesson_length, settings, training, run.resume, self.seed, path)
        if settings.self_play is None:
            return trainer
        return SelfPlayTrainer(
            trainer, behavior, self.ghosts, lesson_length, settings, training, path
        )
