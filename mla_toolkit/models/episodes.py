"""Playing whole episodes with a model, and what their returns say."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mla_toolkit.errors import ToolkitError
from mla_toolkit.models.policy import OnnxPolicy
from mla_toolkit.specs import split_team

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


@dataclass
class Episode:
    reward: float = 0.0
    group_reward: float = 0.0
    decisions: int = 0
    ended: bool = False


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
        return statistics.fmean(episode.group_reward for episode in self.episodes)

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


def play(
    environment: BaseEnv,
    behavior: str,
    policy: OnnxPolicy | RandomPolicy,
    count: int,
    patience: int,
    show: Callable[[int], None] = lambda done: None,
) -> tuple[Episode, ...]:
    """The first `count` episodes to start: the first to end would be the short ones.

    Every team of the behavior plays the model. Play stops early once `patience` steps pass in
    which none of those episodes ends.
    """
    environment.reset()
    policy.reset()
    episodes: list[Episode] = []
    running: dict[int, Episode] = {}  # by agent id
    ended = waited = 0
    while True:
        starters = []
        for name in [n for n in environment.behavior_specs if split_team(n)[0] == behavior]:
            decisions, terminals = environment.get_steps(name)
            _refuse_non_finite(behavior, decisions, terminals)
            _credit(running, terminals)
            for agent in terminals.agent_id:
                running.pop(agent, Episode()).ended = True
            _credit(running, decisions)
            starters.append([agent for agent in decisions.agent_id if agent not in running])
            environment.set_actions(name, policy.step(decisions, terminals))
        # Teams take turns, so that a small count does not fall to the first one alone.
        for agent in itertools.chain(*itertools.zip_longest(*starters)):
            if agent is not None and len(episodes) < count:
                episodes.append(running.setdefault(agent, Episode()))
        waited = 0 if len(episodes) - len(running) > ended else waited + 1
        show(ended := len(episodes) - len(running))
        if ended == count or waited > patience:
            return tuple(episodes)
        environment.step()


def _credit(running: dict[int, Episode], steps: DecisionSteps | TerminalSteps) -> None:
    for agent, own, group in zip(steps.agent_id, steps.reward, steps.group_reward, strict=True):
        if (episode := running.get(agent)) is not None:
            episode.reward += float(own)
            episode.group_reward += float(group)
            episode.decisions += 1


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
