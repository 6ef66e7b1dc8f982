"""How often mla-onnx pick drops the truly best model, and how many episodes dropping saves.

The real race is run on simulated returns, seeded. The baseline plays every model for all of its
episodes and takes the highest mean. The target is to drop the best in at most 5% of races.

Run: python benchmarks/pick_race.py [RACES]
"""

import sys
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from mla_toolkit.api.onnx_pick import EPISODES
from mla_toolkit.models.estimates import Estimate, Trial
from mla_toolkit.models.race import Fixture, Race

Draw = Callable[[np.random.Generator, Sequence[float], int], list[np.ndarray]]


def normal(rng: np.random.Generator, means: Sequence[float], count: int) -> list[np.ndarray]:
    return [rng.normal(means[0], 1, count)]


def success(rng: np.random.Generator, means: Sequence[float], count: int) -> list[np.ndarray]:
    return [1.0 * (rng.random(count) < means[0])]


def crashes(rng: np.random.Generator, means: Sequence[float], count: int) -> list[np.ndarray]:
    """One episode in 20 loses 20 standard deviations."""
    return [rng.normal(means[0] + 1, 1, count) - 20 * (rng.random(count) < 0.05)]


def gamble(rng: np.random.Generator, means: Sequence[float], count: int) -> list[np.ndarray]:
    """The best model lives on a prize that it wins once in 10 episodes. The others are steady."""
    if means[0] == 1:
        return [10.0 * (rng.random(count) < 0.1)]
    return [rng.normal(means[0], 0.1, count)]


def match(rng: np.random.Generator, skills: Sequence[float], count: int) -> list[np.ndarray]:
    """The winner gets 1 and the loser -1. The first side has an advantage."""
    first = np.where(rng.logistic(skills[0] - skills[1] + 0.5, 1, count) > 0, 1.0, -1.0)
    return [first, -first]


class Field(NamedTuple):
    means: Sequence[float]  # the last one is the best, if only by a hair
    draw: Draw = normal


FIELDS = {
    "6 on a learning curve": Field([0, 3, 5, 6, 6.5, 6.7]),
    "6 of which one is far ahead": Field([0, 0, 1, 1, 2, 5]),
    "6 equal": Field([0] * 6),
    "30 equal": Field([0] * 30),
    "30 from five runs": Field([*np.linspace(0, 6, 30)]),
    "6 that succeed or fail": Field([0.1, 0.4, 0.7, 0.85, 0.9, 0.95], success),
    "6 equal that succeed 90%": Field([0.9] * 6, success),
    "6 equal with rare crashes": Field([0] * 6, crashes),
    "6 where the best gambles": Field([0.5] * 5 + [1], gamble),
    "6 in matches": Field([0, 1, 2, 3, 3.5, 4], match),
    "2 equal in matches": Field([0, 0], match),
}


class Tally(NamedTuple):
    """Shares of the races, or of the baseline's episodes."""

    best_dropped: float
    episodes: float
    best_won: float
    baseline_best_won: float
    race_interval_holds: float  # the winner's true mean
    fresh_interval_holds: float


def run_race(field: Field, rng: np.random.Generator) -> Tally:
    def play(fixture: Fixture, count: int) -> list[list[Trial]]:
        sides = field.draw(rng, [field.means[model] for model in fixture], count)
        return [list(map(Trial, side.tolist())) for side in sides]

    models, sides = len(field.means), 2 if field.draw is match else 1
    race, played = Race(models, EPISODES, sides=sides), 0
    while bookings := race.bookings():
        for fixture, count in bookings:
            race.record(fixture, play(fixture, count))
            played += count
        race.close_stage()
    baseline = Race(models, EPISODES, sides=sides, at_once=EPISODES)  # one stage
    in_full = baseline.bookings()
    for fixture, count in in_full:
        baseline.record(fixture, play(fixture, count))
    baseline.close_stage()
    winner = race.standings[0]
    holds = [np.nan, np.nan]
    if sides == 1:
        fresh = Estimate(tuple(play((winner.model,), EPISODES // 2)), winner.estimate.extremes)
        intervals = (winner.estimate.interval, fresh.interval)
        holds = [low <= field.means[winner.model] <= high for low, high in intervals]
    return Tally(
        any(each.dropped for each in race.standings if each.model == models - 1),
        played / sum(count for _, count in in_full),
        winner.model == models - 1,
        baseline.standings[0].model == models - 1,
        *holds,
    )


def simulate(field: Field, races: int) -> Tally:
    rng = np.random.default_rng(0)
    return Tally(*map(fmean, zip(*(run_race(field, rng) for _ in range(races)), strict=True)))


def main() -> None:
    races = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(f"{races:,} races each, of up to {EPISODES} episodes a model")
    print(f"{'models':28}", *(name.replace("_", " ") for name in Tally._fields), sep="  ")
    for name, field in FIELDS.items():
        shares = zip(Tally._fields, simulate(field, races), strict=True)
        cells = (f"{share:{len(title)}.1%}".replace("nan%", "   -") for title, share in shares)
        print(f"{name:28}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
