"""The trainers that mla-learn runs: stock's PPO and POCA with guards, and SAC hardened or not."""

from pathlib import Path

import attr
from mlagents.plugins import all_trainer_types
from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents.trainers.poca.trainer import POCATrainer
from mlagents.trainers.policy.torch_policy import TorchPolicy
from mlagents.trainers.ppo.trainer import PPOTrainer
from mlagents.trainers.sac.trainer import SACTrainer
from mlagents.trainers.settings import RunOptions, TrainerSettings
from mlagents.trainers.trainer import Trainer

# Imported first, the modules of these two fail on a cycle within mlagents.
from mlagents.trainers.trainer.trainer_factory import GhostController, GhostTrainer
from mlagents.trainers.training_status import StatusType
from mlagents_envs.base_env import BehaviorSpec
from mlagents_envs.logging_util import get_logger

from mla_toolkit import files
from mla_toolkit.algorithms.sac import refusals
from mla_toolkit.algorithms.sac.replay.store import STOCK_FILE_NAME
from mla_toolkit.algorithms.sac.settings import TRAINER_NAME, HardenedSACSettings
from mla_toolkit.algorithms.sac.trainer import HardenedSACTrainer
from mla_toolkit.learning import status
from mla_toolkit.learning.policy import QuickPolicy
from mla_toolkit.learning.trainer import SafeSaving
from mla_toolkit.learning.update_guard import GuardedTrainer
from mla_toolkit.upstream.quick_layers import keep_freed_memory, quicken
from mla_toolkit.upstream.update_statistics import drop_non_finite_statistics

logger = get_logger(__name__)


class GuardedUpdates(GuardedTrainer):
    """Skips every optimizer step whose gradient is not finite, and chooses actions quickly."""

    def create_policy(
        self, parsed_behavior_id: BehaviorIdentifiers, behavior_spec: BehaviorSpec
    ) -> QuickPolicy:
        refusals.check_spec(self.brain_name, behavior_spec)
        actor = super().create_policy(parsed_behavior_id, behavior_spec).actor
        settings = self.trainer_settings.network_settings
        policy = QuickPolicy(self.seed, behavior_spec, settings, lambda **_: actor, {})
        policy.behavior_name = self.brain_name
        return policy

    def add_policy(self, parsed_behavior_id: BehaviorIdentifiers, policy: TorchPolicy) -> None:
        super().add_policy(parsed_behavior_id, policy)
        quicken(policy.actor)
        quicken(self.optimizer.critic)
        keep_freed_memory()
        own = {self.get_trainer_name().upper(): self.optimizer, "cloning": self.optimizer.bc_module}
        for part, learner in (own | self.optimizer.reward_signals).items():
            if hasattr(learner, "optimizer"):
                self.guard.protect(learner.optimizer, part)
                drop_non_finite_statistics(learner)


class GuardedPPOTrainer(GuardedUpdates, PPOTrainer):
    pass


class GuardedPOCATrainer(GuardedUpdates, POCATrainer):
    def _episode_return(self, agent_id: str) -> float:
        group_return = float(self.collected_group_rewards.get(agent_id, 0))
        return super()._episode_return(agent_id) + group_return


class WatchedSACTrainer(HardenedSACTrainer):
    def advance(self) -> None:
        """Our loop watches its threads, so a failure need not be kept for the main one."""
        SafeSaving.advance(self)


class StockSACTrainer(SafeSaving, SACTrainer):
    """Stock's learning, faults and all. Only its files are written safely."""

    def _save_extras(self) -> None:
        if not self.checkpoint_replay_buffer:
            return
        path = Path(self.artifact_path, STOCK_FILE_NAME)
        try:
            with files.atomic_path(path) as partial, open(partial, "wb+") as stream:
                self.update_buffer.save_to_file(stream)
        except ValueError as error:
            raise files.WriteError(
                f"Stock SAC cannot write this replay to {path}: {error}", "Leave out --stock-sac."
            ) from error

    def load_replay_buffer(self) -> None:
        try:
            super().load_replay_buffer()
        except OSError as error:
            self.update_buffer.reset_agent()
            logger.warning(f"The replay of {self.brain_name} starts empty: {error}")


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
    TRAINER_NAME: WatchedSACTrainer,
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
            kind = WatchedSACTrainer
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
