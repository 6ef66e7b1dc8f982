"""mla-onnx eval: play a model in an environment, as Unity would run it."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mla_toolkit.api import onnx_playing as playing
from mla_toolkit.api.onnx_kept import run_of
from mla_toolkit.api.onnx_parameters import choose_parameters
from mla_toolkit.api.onnx_sources import choose_behavior, misfit
from mla_toolkit.findings import Finding
from mla_toolkit.models.episodes import (
    DETERMINISTIC,
    RANDOM,
    SAMPLED,
    Policy,
    RandomPolicy,
    Rounds,
    Score,
    as_trials,
)
from mla_toolkit.models.estimates import FEWEST_TRIALS, Estimate
from mla_toolkit.models.fit import misfits
from mla_toolkit.models.model import Model
from mla_toolkit.models.policy import OnnxPolicy
from mla_toolkit.models.reading import read_model
from mla_toolkit.rules.onnx.returns import check_return
from mla_toolkit.runs.reader import behavior_of_file
from mla_toolkit.sources import SourceRequest, open_environment
from mla_toolkit.specs import Behavior, split_team
from mla_toolkit.unity.live.progress import progress_bar

if TYPE_CHECKING:
    from mla_toolkit.unity.live.connection import Connection

EPISODES = 30


@dataclass(frozen=True)
class Evaluation:
    model: str
    behavior: str
    scores: tuple[Score, ...]
    notes: tuple[str, ...]
    parameters: Mapping[str, Any] = field(default_factory=dict)  # that the environment was sent
    findings: tuple[Finding, ...] = ()  # for each return that is below `min_return`

    def as_dict(self) -> dict[str, Any]:
        results = [score.as_dict() for score in self.scores]
        return {
            "model": self.model,
            "behavior": self.behavior,
            "results": results,
            "notes": self.notes,
            "parameters": dict(self.parameters),
            "findings": [finding.as_dict() for finding in self.findings],
        }


def evaluate_model(
    path: str | os.PathLike[str],
    source: SourceRequest,
    *,
    behavior: str | None = None,
    episodes: int = EPISODES,
    time_scales: Sequence[float] = (playing.TIME_SCALE,),
    max_steps: int = playing.PATIENCE,
    baseline: bool = False,
    parameters: Mapping[str, float] | None = None,
    min_return: float | None = None,
    deterministic: bool = False,
) -> Evaluation:
    """Play `episodes` episodes at each time scale, sampled and deterministic, in one session.

    A round stops early once `max_steps` steps pass in which no episode ends. `baseline` adds a
    round of random legal actions. `parameters` replace those of the last lesson of the model's
    run. A sampled return below `min_return` is a finding; with `deterministic`, that mode's is.
    """
    playing.refuse_too_few("--episodes", episodes)
    playing.refuse_bad_terms(source, time_scales, max_steps, min_return)
    model = read_model(path)
    playing.refuse_unplayable(model, deterministic)
    chosen = choose_parameters([run_of(Path(path))], parameters)
    policies: dict[str, Policy] = {SAMPLED: OnnxPolicy(model, seed=source.seed)}
    if model.has_deterministic_outputs:
        policies[DETERMINISTIC] = OnnxPolicy(model, deterministic=True)
    scores = []
    with open_environment(source, time_scales[0], True, chosen.values) as environment:
        name = _find_behavior(environment, model, source, behavior).name
        rounds = Rounds(environment, name)
        watch = playing.Watch(environment)
        if baseline:
            specs = environment.behavior_specs
            spec = next(specs[each] for each in specs if split_team(each)[0] == name)
            policies[RANDOM] = RandomPolicy(spec.action_spec, source.seed)
        for time_scale, mode in itertools.product(dict.fromkeys(time_scales), policies):
            environment.set_time_scale(time_scale)
            what = f"episodes of {mode} actions at time scale {time_scale:g}"
            with progress_bar(f"Playing {episodes} {what}", episodes) as show:
                played = rounds.play(policies[mode], episodes, max_steps, partial(watch.step, show))
            if not played:
                raise playing.nobody_decided(name, max_steps)
            scores.append(Score(time_scale, mode, played))
        others = [other for other in environment.behaviors() if other != name]
    watch.check()  # the log has now been read to its end
    notes = (*chosen.notes, *watch.notes, *_notes(model, scores, others))
    low = _judge(model, name, scores, DETERMINISTIC if deterministic else SAMPLED, min_return)
    return Evaluation(model.label, name, tuple(scores), notes, chosen.as_dict(), tuple(low))


def _judge(
    model: Model, behavior: str, scores: Sequence[Score], mode: str, minimum: float | None
) -> Iterator[Finding]:
    for score in (each for each in scores if each.mode == mode):
        mean, trials = score.mean + score.mean_group_return, as_trials(score.episodes)
        known = len(trials) >= FEWEST_TRIALS
        yield from check_return(
            model.label,
            behavior,
            mean,
            len(score.episodes),
            minimum,
            may_reach=Estimate((trials,)).interval[1] if known else math.inf,
            played=f" with {mode} actions at time scale {score.time_scale:g}",
        )


def _find_behavior(
    environment: Connection, model: Model, source: SourceRequest, wanted: str | None
) -> Behavior:
    """Behaviors may appear late, so wait as long as a probe does for one that suits."""
    likely = behavior_of_file(Path(model.label))
    environment.reset()
    for _ in range(source.probe_steps):
        seen = environment.behaviors()
        if (wanted or likely) in seen:
            break
        if wanted is None and not all(misfits(model, each) for each in seen.values()):
            break
        environment.step()
    behaviors = environment.behaviors()
    chosen = choose_behavior(behaviors, source.label, wanted, likely, partial(misfits, model))
    if problems := misfits(model, chosen):
        raise misfit(model.label, chosen, problems)
    return chosen


def _notes(model: Model, scores: Sequence[Score], others: Sequence[str]) -> Iterator[str]:
    for first, second in itertools.combinations(scores, 2):
        if first.mode == second.mode != RANDOM and first.differs_from(second):
            yield (
                f"The {first.mode} return is {first.mean:.4g} at time scale {first.time_scale:g}"
                f" and {second.mean:.4g} at {second.time_scale:g}, more than chance explains. Move"
                " the game's logic from Update to FixedUpdate, or train at a lower --time-scale."
            )
    if unfinished := sum(score.unfinished for score in scores):
        yield playing.unfinished_note(unfinished)
    if any(each.ended and not each.whole for score in scores for each in score.episodes):
        yield (
            "No agent played a second episode, so those that began with a reset were counted. Unity"
            " plays their first action as zeros."
        )
    if model.deterministic_is_unsquashed:
        yield (
            "The deterministic actions lack SAC's tanh, and were played so, as Unity would."
            " `mla-onnx repair` adds it."
        )
    if not model.has_deterministic_outputs:
        yield "The model has no deterministic outputs, so it was only sampled."
    if others:
        yield playing.idle_note(others)
