"""Which of a run's policies was the best, by the mean return of its latest episodes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mla_toolkit.checkpoints.state import State
from mla_toolkit.learning import status
from mla_toolkit.learning.returns import RecentReturns

STATUS_KEY = "best_checkpoint"
JUDGED_EVERY = 10  # episodes


class BestSoFar:
    """Holds the best snapshot in memory until a checkpoint writes it: exports are too slow to
    make at each improvement, and checkpoints too far apart to catch a peak."""

    def __init__(self, behavior: str, take_snapshot: Callable[[], State]) -> None:
        self._behavior = behavior
        self._take_snapshot = take_snapshot
        self._returns = RecentReturns()
        self._episodes = 0
        self._lessons = status.lessons()
        self.record: dict[str, Any] | None = status.entry(behavior).get(STATUS_KEY)
        self.unsaved: State | None = None

    @property
    def recent_return(self) -> float | None:
        return self._returns.mean

    def add_episode(self, own: float, step: int, *of_group: Any) -> None:
        """`of_group` is the rest of what `RecentReturns.add` takes."""
        lessons = status.lessons()
        if lessons != self._lessons:  # returns in different lessons do not compare
            self._lessons, self._episodes = lessons, 0
            self._returns = RecentReturns()
        self._returns.add(own, *of_group)
        self._episodes += 1
        if self._episodes % JUDGED_EVERY == 0:
            self.judge(step)

    def judge(self, step: int, present: State | None = None) -> None:
        """Keep the present policy if it beats the record."""
        reward = self.recent_return
        if reward is None or not self._beats_record(reward):
            return
        self.unsaved = present or self._take_snapshot()
        self.record = {
            "steps": step,
            "reward": reward,
            "episodes": len(self._returns),
            "lessons": self._lessons,
        }

    def mark_saved(self, run: Path) -> None:
        status.entry(self._behavior)[STATUS_KEY] = self.record
        self.unsaved = None
        status.write_status(run)

    def _beats_record(self, reward: float) -> bool:
        if self.record is None or self.record["lessons"] != self._lessons:
            return True
        # A mean of few episodes may be luck: it never displaces a mean of more, nor outlasts one.
        return (len(self._returns), reward) > (self.record["episodes"], self.record["reward"])
