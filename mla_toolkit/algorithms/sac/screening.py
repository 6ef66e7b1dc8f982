"""Keeping bad values out of replay. Under stock's launcher nothing else stands in their way."""

from mlagents.trainers.trajectory import Trajectory
from mlagents_envs.base_env import BehaviorSpec
from mlagents_envs.logging_util import get_logger

from mla_toolkit.checkpoints.state import LARGEST_SANE
from mla_toolkit.errors import ToolkitError
from mla_toolkit.learning.steps import Steps

logger = get_logger(__name__)

MOST_DROPPED_IN_A_ROW = 1000


class Screening:
    def __init__(self, behavior: str) -> None:
        self._behavior = behavior
        self._incidents = 0
        self._dropped_in_a_row = 0

    def usable_parts(self, steps: Steps, agent: str, spec: BehaviorSpec) -> list[Steps]:
        parts = list(steps.usable_parts())
        dropped = len(steps) - sum(map(len, parts))
        self._dropped_in_a_row = 0 if parts else self._dropped_in_a_row + dropped
        if not dropped:
            return parts
        self._incidents += 1
        culprit = steps.first_unusable([sensor.name for sensor in spec.observation_specs])
        report = f"{self._behavior}: {agent} sent {culprit}."
        if self._dropped_in_a_row >= MOST_DROPPED_IN_A_ROW:
            raise ToolkitError(
                f"{report} None of the last {self._dropped_in_a_row} steps could be learned from.",
                "Mend that value in the agent's script, then continue with --resume.",
            )
        if self._incidents.bit_count() == 1:
            logger.warning(f"{report} The {dropped} steps that touch it are left out of learning.")
        return parts

    @staticmethod
    def own_return(trajectory: Trajectory) -> float:
        """Without group rewards, as stock reports it, and without rewards that were dropped."""
        rewards = (float(step.reward) for step in trajectory.steps)
        return sum(reward for reward in rewards if abs(reward) <= LARGEST_SANE)
