"""Returns as the game counts them: each agent's, and each group's once for its episode."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

_Row = tuple[int, float, int, float]  # agent id, reward, group id, group reward


class Steps(Protocol):
    """The DecisionSteps or TerminalSteps of mlagents-envs."""

    agent_id: Any
    reward: Any
    group_id: Sequence[int]
    group_reward: Any


@dataclass(eq=False)
class GroupEpisode:
    """It ends when no member is left playing."""

    id: int
    reward: float = 0.0
    ended: bool = False
    whole: bool = True
    # By agent id, longest-serving first: the group's return as that member last reported it.
    # A member gets each reward only at its own next step, and none from before it joined.
    members: dict[int, float] = field(default_factory=dict, repr=False)


@dataclass
class Episode:
    reward: float = 0.0
    group_reward: float = 0.0  # the part of its group's return that came while it played
    decisions: int = 0  # that were carried out
    ended: bool = False
    whole: bool = True  # False if it began with the zero action that Unity plays after a reset
    last_reward: float = 0.0  # own and group's together, which self-play takes for the result
    agent: int = field(default=0, compare=False)
    group: GroupEpisode | None = field(default=None, compare=False)


class News(NamedTuple):
    started: list[Episode]  # these go on being updated in place
    ended: list[Episode]
    ended_groups: list[GroupEpisode]


class Returns:
    """Follows one team of one behavior in one player. Rewards that are not finite count as 0."""

    def __init__(self) -> None:
        self._episodes: dict[int, Episode] = {}
        self._groups: dict[int, GroupEpisode] = {}
        self._highest_id = -1
        self._just_reset = False
        self._last_id_at_reset = -1  # Unity counts ids upwards, so later agents missed the reset
        self._ended_since_reset: set[int] = set()

    def reset(self) -> None:
        """Forget the episodes under way. Call it at each reset but the player's first."""
        self._episodes.clear()
        self._groups.clear()
        self._ended_since_reset.clear()
        self._just_reset = True

    def forget(self, agent: int) -> None:
        """Drop an agent that vanished without a terminal, and its group if no one else is in it."""
        if episode := self._episodes.pop(agent, None):
            self._leave(agent, episode, News([], [], []))

    def observe(self, decisions: Steps, terminals: Steps) -> News:
        """Count one message. Endings come first: an agent can end and start again in one."""
        news = News([], [], [])
        if self._just_reset:
            self._just_reset = False
            self._last_id_at_reset = max([self._highest_id, *decisions.agent_id.tolist()])
        if len(terminals.agent_id):
            self._end(list(_rows(terminals)), news)
        newcomers = []
        for row in _rows(decisions):
            if episode := self._episodes.get(row[0]):
                episode.decisions += 1
                self._credit(episode, row, news)
            else:
                newcomers.append(row)
        for row in newcomers:  # last, so that they join a group whose return is up to date
            news.started.append(self._start(row[0]))
            self._credit(news.started[-1], row, news)
        return news

    def play_on(self, agents: Sequence[int], own: Any, shared: Any) -> None:
        """Count several messages in which these agents, in no group, only asked for decisions.
        The rewards are finite, in arrays of [messages, agents]."""
        totals = [rewards.sum(axis=0, dtype=float).tolist() for rewards in (own, shared)]
        lasts = (own[-1].astype(float) + shared[-1]).tolist()
        for agent, reward, group_reward, last in zip(agents, *totals, lasts, strict=True):
            episode = self._episodes[agent]
            episode.decisions += len(own)
            episode.reward += reward
            episode.group_reward += group_reward
            episode.last_reward = last

    def _start(self, agent: int) -> Episode:
        self._highest_id = max(self._highest_id, agent)
        whole = agent > self._last_id_at_reset or agent in self._ended_since_reset
        self._episodes[agent] = Episode(whole=whole, agent=agent)
        return self._episodes[agent]

    def _end(self, rows: list[_Row], news: News) -> None:
        self._ended_since_reset.update(row[0] for row in rows if row[0] <= self._last_id_at_reset)
        leaving = {}
        for row in rows:
            if episode := self._episodes.pop(row[0], None):  # the others never made a decision
                episode.decisions += 1
                episode.ended = True
                self._credit(episode, row, news)
                leaving[row[0]] = episode
        for agent, episode in leaving.items():
            self._leave(agent, episode, news)
            news.ended.append(episode)

    def _credit(self, episode: Episode, row: _Row, news: News) -> None:
        agent, own, group_id, shared = row
        own = own if math.isfinite(own) else 0.0
        shared = shared if math.isfinite(shared) else 0.0
        episode.reward += own
        episode.group_reward += shared
        episode.last_reward = own + shared
        if group_id:
            self._join(agent, episode, group_id, shared, news)
        if (group := episode.group) and agent in group.members:
            group.members[agent] += shared
            group.reward = next(iter(group.members.values()))
            if not group_id:  # it was unregistered, and still brought what it had been given
                self._leave(agent, episode, news)

    def _join(self, agent: int, episode: Episode, group_id: int, shared: float, news: News) -> None:
        group = self._groups.get(group_id) or GroupEpisode(group_id, whole=episode.whole)
        if agent not in group.members:
            self._leave(agent, episode, news)
            episode.group = self._groups[group_id] = group
            group.members[agent] = group.reward - shared if group.members else 0.0

    def _leave(self, agent: int, episode: Episode, news: News) -> None:
        if (group := episode.group) and agent in group.members:
            del group.members[agent]
            if not group.members:
                group.ended = True
                news.ended_groups.append(group)
                del self._groups[group.id]


def _rows(steps: Steps) -> Iterator[_Row]:
    ids, own, shared = steps.agent_id.tolist(), steps.reward.tolist(), steps.group_reward.tolist()
    return zip(ids, own, steps.group_id, shared, strict=True)
