"""Finding the best of several models in few episodes. This decides who plays, and plays nothing.

The race has stages that each double the episodes. After each, a model that is clearly behind
another is dropped. The truly best one can be dropped by any rival at any stage, so the risk is
shared out over all those chances. Whatever is left at the end cannot be told from the leader.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mla_toolkit.models.estimates import CONFIDENCE, FEWEST_TRIALS, Estimate, Trial

RISK = 1 - CONFIDENCE  # that the truly best model is dropped, in the whole race
_FIRST_STAGE = 10  # trials at least: fewer would rarely settle anything
_MOST_STAGES = 4  # so that asking for more trials also makes the first stage surer

Fixture = tuple[int, ...]  # the model on each side, by its index


class Standing(NamedTuple):
    model: int
    estimate: Estimate  # in matches, against the models that were in its last stage
    stages: int  # that it played
    dropped: bool


class Race:
    def __init__(self, models: int, trials: int, *, sides: int = 1, at_once: int = 1) -> None:
        """`trials` is the most for each model. The scene plays `at_once` of them side by side."""
        self._sides = sides
        self._at_once = at_once
        self._running = list(range(models))
        self._targets = _stage_targets(trials, max(_FIRST_STAGE, at_once))
        self._risks = _stage_risks(len(self._targets), rivals=max(models - 1, 1))
        self._stage = 0
        self._played: defaultdict[tuple[Fixture, int], list[Trial]] = defaultdict(list)
        self._standings: dict[int, Standing] = {}

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def standings(self) -> list[Standing]:
        """As of the last stage that was closed, the best first. Of equals, the lower index."""
        return sorted(
            self._standings.values(), key=lambda s: (s.dropped, -s.stages, -s.estimate.mean)
        )

    def bookings(self) -> list[tuple[Fixture, int]]:
        """What the next stage plays, and how many trials of each. Empty once the race is over."""
        if self._stage == len(self._targets) or len(self._running) < 2:
            return []
        fixtures = list(itertools.permutations(self._running, self._sides))
        seats = len(fixtures) * self._sides // len(self._running)  # for each model
        due, most = (math.ceil(self._targets[at] / seats) for at in (self._stage, -1))
        each = max(due, min(self._at_once, most), FEWEST_TRIALS)  # a full scene takes no longer
        return [(fixture, max(each - self._trials_of(fixture), 0)) for fixture in fixtures]

    def record(self, fixture: Fixture, sides: Sequence[Sequence[Trial]]) -> None:
        for side, trials in enumerate(sides):
            self._played[fixture, side] += trials

    def close_stage(self) -> None:
        estimates = {model: self._estimate(model) for model in self._running}
        risk = self._risks[self._stage]
        self._stage += 1
        for model, own in estimates.items():
            ahead = (other for other in estimates.values() if other.mean > own.mean)
            dropped = any(other.least_lead_over(own, risk) > 0 for other in ahead)
            self._standings[model] = Standing(model, own, self._stage, dropped)
        self._running = [model for model in estimates if not self._standings[model].dropped]

    def most_to_gain(self) -> float:
        """By how much a model that is tied with the leader could still be the better one."""
        leader, *tied = (each.estimate for each in self.standings if not each.dropped)
        risk = self._risks[self._stage - 1]
        return max((-leader.least_lead_over(other, risk) for other in tied), default=0.0)

    def _trials_of(self, fixture: Fixture) -> int:
        return min(len(self._played[fixture, side]) for side in range(self._sides))

    def _estimate(self, model: int) -> Estimate:
        running = set(self._running)
        seats = (
            tuple(trials)
            for (fixture, side), trials in self._played.items()
            if fixture[side] == model and running.issuperset(fixture)
        )
        return Estimate(tuple(seats))


def _stage_targets(trials: int, fewest: int) -> list[int]:
    targets = [trials]
    while targets[0] // 2 >= fewest and len(targets) < _MOST_STAGES:
        targets.insert(0, targets[0] // 2)
    return targets


def _stage_risks(stages: int, rivals: int) -> list[float]:
    """For one comparison. The last stage gets half of the risk, since it decides what is a tie."""
    if stages == 1:
        return [RISK / rivals]
    return [RISK / 2 / (stages - 1) / rivals for _ in range(stages - 1)] + [RISK / 2 / rivals]
