"""Finding the values from an environment that must stay out of learning."""

from collections import deque
from typing import NamedTuple

import numpy as np
from mlagents.trainers.stats import StatsReporter
from mlagents_envs.base_env import BehaviorSpec, DecisionSteps, TerminalSteps
from mlagents_envs.logging_util import get_logger
from mlagents_envs.side_channel.stats_side_channel import StatsAggregationMethod

from mla_toolkit.checkpoints.state import LARGEST_SANE, bad_values
from mla_toolkit.errors import ToolkitError

logger = get_logger(__name__)

MOST_BAD_STEPS = 500  # among the latest RECENT_STEPS agent steps of one behavior
RECENT_STEPS = 5_000
MOST_REPORTS = 10  # in the log; TensorBoard counts them all
STATISTIC = "Guard/Rejected Steps"


class Faults(NamedTuple):
    """The rows of one batch of agents that had a bad value."""

    observations: frozenset[int] = frozenset()
    rewards: frozenset[int] = frozenset()


_NONE = Faults()


class ValueGuard:
    """Watches one behavior, across its teams and environments."""

    def __init__(self, behavior: str, spec: BehaviorSpec, stats: StatsReporter) -> None:
        self.behavior = behavior
        self.rejected = 0
        self._spec = spec
        self._stats = stats
        self._seen = 0
        self._bad_at: deque[int] = deque(maxlen=MOST_BAD_STEPS)
        self._reported: set[str] = set()

    def inspect(self, steps: DecisionSteps | TerminalSteps, worker: int) -> Faults:
        """Report the bad values in `steps`. Bad observations become 0, so the agent can act."""
        self._seen += len(steps)
        rewards = steps.reward.tolist() + steps.group_reward.tolist()
        if all(abs(reward) <= LARGEST_SANE for reward in rewards) and all(
            np.abs(values).max(initial=0) <= LARGEST_SANE for values in steps.obs
        ):
            return _NONE
        return self._locate(steps, worker)

    def _locate(self, steps: DecisionSteps | TerminalSteps, worker: int) -> Faults:
        found: dict[int, tuple[float, str]] = {}  # the first bad value of each row, and its place
        for number, sensor in enumerate(self._spec.observation_specs):
            values = steps.obs[number]
            bad = bad_values(values)
            for row in np.flatnonzero(bad.reshape(len(bad), -1).any(axis=1)).tolist():
                index = np.argwhere(bad[row])[0].tolist()
                shown = index[0] if len(index) == 1 else index
                place = f"sensor {sensor.name} (obs_{number}), index {shown}"
                found.setdefault(row, (values[row][tuple(index)], place))
            steps.obs[number] = np.where(bad, np.float32(0), values)
        observations, rewards = frozenset(found), set()
        for place, values in (
            ("its reward", steps.reward),
            ("its group reward", steps.group_reward),
        ):
            for row in np.flatnonzero(bad_values(values)).tolist():
                rewards.add(row)
                found.setdefault(row, (values[row], place))
        moment = " as its episode ended" * isinstance(steps, TerminalSteps)
        for row, (value, place) in found.items():
            agent = f"agent {steps.agent_id[row]} of environment {worker}"
            self._reject(place, f"{agent} sent {_spelled(value)} in {place}{moment}")
        return Faults(observations, frozenset(rewards))

    def _reject(self, place: str, event: str) -> None:
        self.rejected += 1
        self._bad_at.append(self._seen)
        self._stats.add_stat(STATISTIC, 1.0, StatsAggregationMethod.SUM)
        if place not in self._reported and len(self._reported) < MOST_REPORTS:
            self._reported.add(place)
            logger.warning(
                f"{self.behavior}: {event}. That value is kept out of learning, and the run goes"
                f" on. Further ones from there are only counted, as {STATISTIC} in TensorBoard."
            )
        if len(self._bad_at) == MOST_BAD_STEPS and self._seen - self._bad_at[0] < RECENT_STEPS:
            raise ToolkitError(
                f"{self.behavior}: {MOST_BAD_STEPS} of the last {RECENT_STEPS:,} steps or fewer had"
                f" a NaN, infinite or absurd value, so the run stopped. In the latest, {event}.",
                "Look there for a division by zero, an unset float.MaxValue or physics that blows"
                " up. None of those values was learned from, so go on with --resume afterwards.",
            )


def _spelled(value: float) -> str:
    if np.isnan(value):
        return "NaN"
    return f"{value:.3g}" if np.isinf(value) else f"the absurd value {value:.3g}"
