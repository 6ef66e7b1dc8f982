"""mla-onnx eval: play a model in an environment, as Unity would run it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mla_toolkit.api.onnx_sources import choose_behavior
from mla_toolkit.errors import ToolkitError
from mla_toolkit.models.episodes import DETERMINISTIC, RANDOM, SAMPLED, RandomPolicy, Rounds, Score
from mla_toolkit.models.fit import misfits
from mla_toolkit.models.model import Model
from mla_toolkit.models.policy import OnnxPolicy
from mla_toolkit.models.reading import read_model
from mla_toolkit.rules.onnx.contract import check_contract
from mla_toolkit.runs.reader import behavior_of_file
from mla_toolkit.sources import SourceRequest, open_environment
from mla_toolkit.specs import Behavior, split_team
from mla_toolkit.unity.live.progress import progress_bar

if TYPE_CHECKING:
    from mla_toolkit.unity.live.connection import Connection

EPISODES = 30
TIME_SCALE = 20.0
PATIENCE = 10_000


@dataclass(frozen=True)
class Evaluation:
    model: str
    behavior: str
    scores: tuple[Score, ...]
    notes: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        results = [score.as_dict() for score in self.scores]
        return {
            "model": self.model,
            "behavior": self.behavior,
            "results": results,
            "notes": self.notes,
        }


def evaluate_model(
    path: str | os.PathLike[str],
    source: SourceRequest,
    *,
    behavior: str | None = None,
    episodes: int = EPISODES,
    time_scales: Sequence[float] = (TIME_SCALE,),
    max_steps: int = PATIENCE,
    baseline: bool = False,
) -> Evaluation:
    """Play `episodes` episodes at each time scale, sampled and deterministic, in one session.

    A round stops early once `max_steps` steps pass in which no episode ends. `baseline` adds a
    round of random legal actions.
    """
    _refuse_bad_numbers(episodes, time_scales, max_steps)
    if source.save_spec is not None:
        raise ToolkitError("eval saves no spec.", "Give --save-spec to `mla-onnx check`.")
    model = read_model(path)
    _refuse_unplayable(model)
    policies: dict[str, OnnxPolicy | RandomPolicy] = {SAMPLED: OnnxPolicy(model, seed=source.seed)}
    if model.has_deterministic_outputs:
        policies[DETERMINISTIC] = OnnxPolicy(model, deterministic=True)
    scores = []
    with open_environment(source, time_scales[0], upright_images=True) as environment:
        name = _find_behavior(environment, model, source, behavior).name
        rounds = Rounds(environment, name)
        watch = _Watch(environment)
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
                raise ToolkitError(
                    f"No agent of {name} asked for a decision in {max_steps:,} steps.",
                    "Check that the agents are active after a reset, or raise --max-steps.",
                )
            scores.append(Score(time_scale, mode, played))
        others = [other for other in environment.behaviors() if other != name]
    watch.check()  # the log has now been read to its end
    notes = (*watch.notes, *_notes(model, scores, others))
    return Evaluation(model.label, name, tuple(scores), notes)


class _Watch:
    """Stops at a NaN that Unity threw on, as at one that it sent, and notes the other faults."""

    def __init__(self, environment: Connection) -> None:
        from mla_toolkit.unity.live.notices import Notices

        self._notices = Notices(environment)
        self.notes: list[str] = []

    def step(self, show: Callable[[int], None], done: int) -> None:
        show(done)
        self.check()

    def check(self) -> None:
        for notice in self._notices.new():
            if notice.non_finite:
                raise ToolkitError(f"{notice.message} So the returns mean nothing.", notice.help)
            self.notes.append(str(notice))


def _refuse_bad_numbers(episodes: int, time_scales: Sequence[float], max_steps: int) -> None:
    for flag, number in (("--episodes", episodes), ("--max-steps", max_steps)):
        if number < 1:
            raise ToolkitError(f"{flag} is {number}.", "Give 1 or more.")
    if not time_scales or not all(1 <= scale <= 100 for scale in time_scales):
        raise ToolkitError(
            f"--time-scale is {' '.join(f'{scale:g}' for scale in time_scales) or 'empty'}.",
            "Give values from 1 to 100: Unity holds the time scale within those.",
        )


def _refuse_unplayable(model: Model) -> None:
    faults = [finding.message for finding in check_contract(model)]
    faults += [f"{name} is not finite." for name in model.non_finite_weights]
    if faults:
        raise ToolkitError(
            f"Unity could not play {model.label}. {faults[0]}",
            "`mla-onnx check` tells all that is wrong with it, and what to do.",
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
        raise ToolkitError(
            f"{model.label} does not fit the behavior {chosen.name}: {'; '.join(problems)}.",
            "Give the environment that the model was trained on.",
        )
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
        yield (
            f"{unfinished} episodes had not ended within --max-steps, and count with their return"
            " so far."
        )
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
        yield f"The agents of {', '.join(others)} were given zero actions."
