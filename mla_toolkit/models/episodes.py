"""Playing whole episodes with a model, and what their returns say."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mla_toolkit.errors import ToolkitError
from mla_toolkit.models.policy import OnnxPolicy
from mla_toolkit.specs import split_team
from mla_toolkit.unity.live.returns import Episode, Returns

if TYPE_CHECKING:
    from mlagents_envs.base_env import (
        ActionSpec,
        ActionTuple,
        BaseEnv,
        DecisionSteps,
        TerminalSteps,
    )

SAMPLED, DETERMINISTIC, RANDOM = "sampled", "deterministic", "random"
_STANDARD_ERRORS = 3  # between two means before they count as different


@dataclass(frozen=True)
class Score:
    time_scale: float
    mode: str  # SAMPLED, DETERMINISTIC or RANDOM
    episodes: tuple[Episode, ...]

    @property
    def returns(self) -> list[float]:
        return [episode.reward for episode in self.episodes]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std(self) -> float:
        """NaN for a single episode, which tells nothing of the spread."""
        return statistics.stdev(self.returns) if len(self.episodes) > 1 else math.nan

    @property
    def standard_error(self) -> float:
        return self.std / math.sqrt(len(self.episodes))

    @property
    def mean_group_return(self) -> float:
        """Each group's episode counts once. Where none ended, what the agents got of them does."""
        groups = dict.fromkeys(episode.group for episode in self.episodes)
        ended = [group.reward for group in groups if group and group.ended and group.whole]
        return statistics.fmean(ended or [episode.group_reward for episode in self.episodes])

    @property
    def mean_length(self) -> float:
        return statistics.fmean(episode.decisions for episode in self.episodes)

    @property
    def unfinished(self) -> int:
        return sum(not episode.ended for episode in self.episodes)

    def differs_from(self, other: Score) -> bool:
        """By more than chance explains, and by enough to care."""
        chance = _STANDARD_ERRORS * math.hypot(self.standard_error, other.standard_error)
        gap = abs(self.mean - other.mean)
        return gap > chance and gap > 0.05 * max(abs(self.mean), abs(other.mean))

    def as_dict(self) -> dict[str, Any]:
        return {
            "time_scale": self.time_scale,
            "mode": self.mode,
            "episodes": len(self.episodes),
            "unfinished": self.unfinished,
            "mean_return": self.mean,
            "std_return": self.std,
            "standard_error": self.standard_error,
            "mean_group_return": self.mean_group_return,
            "mean_length": self.mean_length,
            "returns": self.returns,
        }


class RandomPolicy:
    """Legal actions at random: the return that a model has to beat."""

    def __init__(self, actions: ActionSpec, seed: int) -> None:
        self._actions = actions
        self._rng = np.random.default_rng(seed)

    def step(self, decisions: DecisionSteps, terminals: TerminalSteps) -> ActionTuple:
        from mla_toolkit.unity.live.probe import random_legal_actions

        return random_legal_actions(self._actions, decisions, self._rng)

    def reset(self) -> None:
        """It remembers nothing."""


class Rounds:
    """Plays one behavior, round after round. Every team of it plays the model."""

    def __init__(self, environment: BaseEnv, behavior: str) -> None:
        self._environment = environment
        self._behavior = behavior
        self._returns: defaultdict[str, Returns] = defaultdict(Returns)  # by name with team

    def play(
        self,
        policy: OnnxPolicy | RandomPolicy,
        count: int,
        patience: int,
        after_step: Callable[[int], None] = lambda done: None,
    ) -> tuple[Episode, ...]:
        """The first `count` whole episodes to start: the first to end would be the short ones.

        Play stops early once `patience` steps pass in which no episode that matters ends. An
        episode that began with the reset counts only if it is still under way then.
        """
        self._environment.reset()
        for name in self._teams():
            self._returns[name].reset()
        policy.reset()
        whole: list[Episode] = []
        leading: list[Episode] = []  # begun by the reset; each keeps a place for its successor
        counted: set[int] = set()
        progress = waited = 0
        while True:
            started = self._step(policy)
            leading += [each for each in started if not each.whole][: count - len(leading)]
            places = [episode for episode in leading if not episode.ended][: count - len(whole)]
            for episode in sorted(started, key=lambda each: each.agent in counted):
                if episode.whole and len(whole) + len(places) < count:
                    whole.append(episode)
                    counted.add(episode.agent)
            after_step(ended := sum(episode.ended for episode in whole))
            before, progress = progress, ended + sum(episode.ended for episode in leading)
            waited = 0 if progress > before else waited + 1
            if waited > patience or (ended == count and not any(map(_group_plays_on, whole))):
                return tuple(whole + places or leading)
            self._environment.step()

    def _teams(self) -> list[str]:
        names = self._environment.behavior_specs
        return [name for name in names if split_team(name)[0] == self._behavior]

    def _step(self, policy: OnnxPolicy | RandomPolicy) -> list[Episode]:
        """Answer the current message, and return the episodes that start in it."""
        started = []
        for name in self._teams():
            decisions, terminals = self._environment.get_steps(name)
            _refuse_non_finite(self._behavior, decisions, terminals)
            started.append(self._returns[name].observe(decisions, terminals).started)
            self._environment.set_actions(name, policy.step(decisions, terminals))
        # Teams take turns, so that a small count does not fall to the first one alone.
        return list(filter(None, itertools.chain(*itertools.zip_longest(*started))))


def _group_plays_on(episode: Episode) -> bool:
    return episode.group is not None and episode.group.whole and not episode.group.ended


def _refuse_non_finite(behavior: str, decisions: DecisionSteps, terminals: TerminalSteps) -> None:
    values = {f"sensor {index}": batch for index, batch in enumerate(decisions.obs)}
    values["a reward"] = np.hstack(
        [decisions.reward, terminals.reward, decisions.group_reward, terminals.group_reward]
    )
    for name, batch in values.items():
        if not np.isfinite(batch).all():
            raise ToolkitError(
                f"{behavior} sent a NaN or infinite value in {name}, so its return means nothing.",
                "`mla-validate` with the same source tells whether random play causes it too, and"
                " `mla-onnx check` whether the model does.",
            )
