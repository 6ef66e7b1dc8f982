"""The mean return that progress shows, and that the best model is chosen by."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean

RECENT_EPISODES = 30


class RecentReturns:
    """The agents' own mean plus the groups'. A member that leaves early lowers neither."""

    def __init__(self) -> None:
        self.episodes = 0  # all that were added, recent or not
        self._own: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._group_parts: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._groups: deque[float] = deque(maxlen=RECENT_EPISODES)

    def __len__(self) -> int:
        return len(self._own)

    def add(self, own: float, group_part: float = 0.0, group_returns: Sequence[float] = ()) -> None:
        self.episodes += 1
        self._own.append(own)
        self._group_parts.append(group_part)
        self._groups.extend(group_returns)

    @property
    def mean(self) -> float | None:
        # A group whose members come and go one by one never ends an episode.
        return fmean(self._own) + fmean(self._groups or self._group_parts) if self._own else None
