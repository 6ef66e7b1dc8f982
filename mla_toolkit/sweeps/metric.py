"""From a trial's summaries to its score."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from statistics import fmean

from mla_toolkit.config.spelling import nearest
from mla_toolkit.config.trainer_config import Config
from mla_toolkit.errors import ToolkitError
from mla_toolkit.plain_text import figure
from mla_toolkit.training.outcome import Summary

POINTS = 18  # at which a trial's score so far is stored
_COUNTED_FROM = 0.75  # a score is the mean over the last quarter of the steps so far
_MOST_LISTED = 20


@dataclass(frozen=True)
class Metric:
    tag: str | None = None  # None: the return
    behavior: str | None = None  # None: the mean over the behaviors that report it
    minimize: bool = False

    def __str__(self) -> str:
        name = self.tag or "return"
        return f"{self.behavior}:{name}" if self.behavior else name

    def goodness(self, score: float) -> float:
        """Higher is better."""
        return -score if self.minimize else score

    def read(self, summary: Summary) -> float | None:
        if self.tag is None:
            return summary.mean_return
        if self.tag in summary.statistics:
            return summary.statistics[self.tag]
        ending = f"/{self.tag.casefold()}"
        tags = sorted(tag for tag in summary.statistics if f"/{tag.casefold()}".endswith(ending))
        return summary.statistics[tags[0]] if len(tags) == 1 else None


def metric_for(
    config: Config, text: str | None, minimize: bool, behaviors: Collection[str] | None = None
) -> Metric:
    """From `--metric [BEHAVIOR:]TAG`. `behaviors` are the game's, once they are known."""
    names = [*config.behaviors, *(behaviors or ())]
    named = [name for name in names if (text or "").startswith(f"{name}:")]
    behavior = max(named, key=len, default=None)
    tag = (text or "").removeprefix(f"{behavior}:" if behavior else "").strip()
    metric = Metric(None if tag.lower() in ("", "return") else tag, behavior, minimize)
    scored = [behavior] if behavior else behaviors
    trainers = config.trainers if scored is None else map(config.trainer_for, scored)
    if not tag and any(trainer and trainer.find("self_play") for trainer in trainers):
        raise ToolkitError(
            "Under self-play each run has its own opponents, so neither return nor Elo compares"
            " across trials.",
            "Give --metric a statistic that does: one that your game records with StatsRecorder,"
            ' such as wins against a scripted opponent, or "Environment/Episode Length".',
        )
    return metric


class Scorer:
    """Follows one trial. Progress is a share of max_steps, so trials of any length compare."""

    def __init__(self, metric: Metric, max_steps: Callable[[str], int]) -> None:
        self.steps: dict[str, int] = {}
        self.point = 0  # the last one that every scored behavior has reached
        self.not_finite: str | None = None  # a statistic that shows that training has diverged
        self._metric = metric
        self._max_steps = max_steps
        self._values: dict[str, list[tuple[int, float]]] = {}
        self._tags: set[str] = set()

    def add(self, summary: Summary) -> None:
        self.steps[summary.behavior] = summary.step
        self._tags.update(summary.statistics)
        for tag, value in summary.statistics.items():
            if tag.startswith(("Losses/", "Policy/")) and not math.isfinite(value):
                self.not_finite = tag
        if self._metric.behavior not in (None, summary.behavior):
            return
        values = self._values.setdefault(summary.behavior, [])
        if (score := self._metric.read(summary)) is not None and math.isfinite(score):
            values.append((summary.step, score))
        self.point = min(POINTS, *map(self._point_of, self._values))

    def _point_of(self, behavior: str) -> int:
        steps = self._max_steps(behavior)
        rounded = steps - steps % POINTS or steps  # down, as a trial's summary_freq is
        return self.steps[behavior] * POINTS // rounded

    @property
    def score(self) -> float | None:
        scores = []
        for name, values in self._values.items():
            recent = [value for step, value in values if step > _COUNTED_FROM * self.steps[name]]
            if values:
                scores.append(fmean(recent) if recent else values[-1][1])
        return fmean(scores) if scores else None

    def why_no_score(self) -> str:
        if self._metric.tag is None:
            return "No episode has ended. Set Max Step on the Agent, or train for longer."
        guess = nearest(self._metric.tag, self._tags | {t.rpartition("/")[2] for t in self._tags})
        listed = ", ".join(sorted(self._tags)[:_MOST_LISTED])
        hint = f"Did you mean {guess}? " if guess and guess != self._metric.tag else ""
        return f"It has reported no statistic {self._metric}. {hint}It has: {listed}."


def score_text(score: float | None) -> str:
    return "none" if score is None else figure(score)
