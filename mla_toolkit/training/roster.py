"""The behaviors of a run. Each is checked and given a trainer when it first appears."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents.trainers.directory_utils import setup_init_path
from mlagents.trainers.environment_parameter_manager import EnvironmentParameterManager
from mlagents.trainers.exception import TrainerConfigError, UnityTrainerException
from mlagents.trainers.settings import TrainerSettings
from mlagents.trainers.trainer import Trainer
from mlagents_envs.base_env import BehaviorSpec
from mlagents_envs.logging_util import get_logger

from mla_toolkit.errors import ToolkitError
from mla_toolkit.learning.trainer import SafeSaving
from mla_toolkit.learning.trainer_thread import TrainerThread
from mla_toolkit.learning.value_guard import ValueGuard
from mla_toolkit.models.operators import package_uses_barracuda
from mla_toolkit.training.collector import Collector
from mla_toolkit.training.player import PlayerStep
from mla_toolkit.training.run_folder import RunFolder
from mla_toolkit.training.tally import StallWatch, Tally
from mla_toolkit.training.trainers import SelfPlayTrainer, TrainerMaker
from mla_toolkit.upstream.specs import from_mlagents

logger = get_logger(__name__)


@dataclass
class Learner:
    """One behavior: its trainer, and what watches over it."""

    trainer: Trainer
    guard: ValueGuard
    tally: Tally
    stalls: StallWatch
    first_step: int = 0
    thread: TrainerThread | None = None

    @property
    def self_play(self) -> SelfPlayTrainer | None:
        return self.trainer if isinstance(self.trainer, SelfPlayTrainer) else None

    @property
    def elo_stuck(self) -> bool:
        ghost = self.self_play
        return bool(ghost and ghost.is_training and ghost.current_elo == ghost.initial_elo)

    @property
    def saving(self) -> SafeSaving | None:
        """None for the trainers of other plugins, which save in their own way."""
        inner = self.self_play.trainer if self.self_play else self.trainer
        return inner if isinstance(inner, SafeSaving) else None


class Roster:
    def __init__(
        self,
        maker: TrainerMaker,
        lessons: EnvironmentParameterManager,
        folder: RunFolder,
        before_checkpoint: Callable[[], None],
    ) -> None:
        self.learners: dict[str, Learner] = {}  # by behavior
        self.collectors: dict[str, Collector] = {}  # by behavior with its team
        self._maker = maker
        self._lessons = lessons
        self._folder = folder
        self._before_checkpoint = before_checkpoint
        self._first_seen: dict[str, tuple[str, str]] = {}  # a behavior's spec, and who showed it

    def newcomers(self, steps: Iterable[PlayerStep]) -> dict[str, BehaviorSpec]:
        """The teams that have no collector yet. Refuses specs that differ under one name."""
        specs = {}
        for step in steps:
            for behavior_id, spec in step.new_specs.items():
                self._require_same_spec(behavior_id, spec, step.worker)
                if behavior_id not in self.collectors:
                    specs[behavior_id] = spec
        return dict(sorted(specs.items()))

    def learner_of(self, behavior_id: str) -> Learner:
        return self.learners[BehaviorIdentifiers.from_name_behavior_id(behavior_id).brain_name]

    def enrol(self, behavior_id: str, spec: BehaviorSpec, package_version: str) -> Learner:
        parsed = BehaviorIdentifiers.from_name_behavior_id(behavior_id)
        behavior = parsed.brain_name
        if behavior not in self.learners:
            self.learners[behavior] = self._new_learner(behavior, spec, package_version)
        learner = self.learners[behavior]
        trainer, first_team = learner.trainer, not learner.trainer.policies
        if first_team or learner.self_play:
            policy = trainer.create_policy(parsed, spec)
            trainer.add_policy(parsed, policy)
        else:
            # Stock would start the trainer over, with a new policy and the last checkpoint.
            policy = trainer.policies[behavior_id] = next(iter(trainer.policies.values()))
            logger.warning(
                f"{behavior} has several teams but no self_play, so they share a policy."
            )
        if first_team:
            learner.first_step = trainer.get_step
        horizon, stats = trainer.parameters.time_horizon, trainer.stats_reporter
        collector = Collector(behavior_id, policy, horizon, stats, learner.guard, learner.tally)
        trainer.publish_policy_queue(collector.policies)
        trainer.subscribe_trajectory_queue(collector.trajectories)
        self.collectors[behavior_id] = collector
        return learner

    def _new_learner(self, behavior: str, spec: BehaviorSpec, package_version: str) -> Learner:
        lesson_length = self._lessons.get_minimum_reward_buffer_size(behavior)
        trainer = self._maker.make(behavior, self._settings(behavior), lesson_length)
        guard, tally = ValueGuard(behavior, spec, trainer.stats_reporter), Tally()
        learner = Learner(trainer, guard, tally, StallWatch(behavior, tally))
        if learner.saving:
            learner.saving.before_checkpoint = self._before_checkpoint
            learner.saving.model_saver.barracuda = bool(package_uses_barracuda(package_version))
        return learner

    def _settings(self, behavior: str) -> TrainerSettings:
        options = self._maker.options
        try:
            settings = copy.copy(options.behaviors[behavior])
            if settings.init_path is not None:
                settings.init_path = self._folder.whereabouts(settings.init_path)
            if (source := options.checkpoint_settings.maybe_init_path) is not None:
                setup_init_path({behavior: settings}, self._folder.whereabouts(source))
        except TrainerConfigError as error:
            raise ToolkitError(str(error)) from error
        except UnityTrainerException as error:
            raise ToolkitError(
                f"{error}.", f"Check that the run of --initialize-from trained {behavior}."
            ) from error
        return settings

    def _require_same_spec(self, behavior_id: str, spec: BehaviorSpec, worker: int) -> None:
        behavior = BehaviorIdentifiers.from_name_behavior_id(behavior_id).brain_name
        shown = from_mlagents(spec).sizes, f"{behavior_id} in environment {worker}"
        first = self._first_seen.setdefault(behavior, shown)
        if shown[0] != first[0]:
            raise ToolkitError(
                f"The specs of {behavior} differ, so one policy cannot serve both: {first[1]} has"
                f" {first[0]}, and {shown[1]} has {shown[0]}.",
                "Give every agent of one Behavior Name the same sensors and actions, in every copy"
                " of the build, or give them different names.",
            )
