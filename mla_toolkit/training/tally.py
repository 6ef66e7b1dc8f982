"""What one behavior's agents have done so far, and the signs of a run that is going nowhere."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from mla_toolkit.learning.best import RECENT_EPISODES

STALLED_AFTER = 10_000  # steps
LONG_EPISODE = 1_000  # decisions; many agents pass STALLED_AFTER early in their first episodes
_LOOK_EVERY = 100  # steps


@dataclass(slots=True)
class Tally:
    steps: int = 0
    trajectories: int = 0
    longest_episode: int = 0
    rewarded: bool = False
    returns: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_EPISODES))


class StallWatch:
    """Gives each of its warnings once."""

    def __init__(self, behavior: str, tally: Tally) -> None:
        self._behavior = behavior
        self._tally = tally
        self._warned: set[str] = set()
        self._next_look = STALLED_AFTER

    @property
    def due(self) -> bool:
        return self._tally.steps >= self._next_look

    def new_warnings(self, elo_stuck: bool) -> Iterator[str]:
        self._next_look = self._tally.steps + _LOOK_EVERY
        for symptom, advice in self._symptoms(elo_stuck):
            if symptom not in self._warned:
                self._warned.add(symptom)
                yield f"{self._behavior}: {symptom} after {self._tally.steps:,} steps. {advice}"

    def _symptoms(self, elo_stuck: bool) -> Iterator[tuple[str, str]]:
        tally = self._tally
        if not tally.returns and tally.longest_episode >= LONG_EPISODE:
            yield (
                "no episode has ended",
                "Until one does there is no mean reward, no best model and no next lesson. Set Max"
                " Step on the Agent, or call EndEpisode().",
            )
        if not tally.rewarded and (tally.returns or tally.longest_episode >= LONG_EPISODE):
            yield (
                "every reward is zero",
                "Check that AddReward or SetReward is reached. If rewards are only rare, add"
                " smaller ones along the way, a curriculum or curiosity.",
            )
        if elo_stuck and tally.returns:
            yield (
                "Elo has not moved",
                "It moves only when a game ends with a positive last reward for the winner and a"
                " negative one for the loser. Games that reach Max Step do not count.",
            )
