"""Running the families of rules on a config, on behaviors and on an install."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from mla_toolkit.config.installation import Installation, read_installation
from mla_toolkit.config.settings import Setting
from mla_toolkit.config.trainer_config import Config, name_in_config
from mla_toolkit.errors import ToolkitError
from mla_toolkit.findings import Finding, Report, Severity
from mla_toolkit.rules import demos, install, starting_weights
from mla_toolkit.rules.behavior import actions, memory, names, sensors, teams
from mla_toolkit.rules.behavior.subject import Subject
from mla_toolkit.rules.config import (
    conflicts,
    keys,
    parameters,
    rewards,
    run,
    text,
    trainer_types,
    values,
)
from mla_toolkit.rules.silencing import check_comments, without_silenced
from mla_toolkit.specs import Behavior

Verdict = Finding | str  # a string says what could not be checked


def check_config(config: Config, source_follows: bool = False) -> Report:
    """All that needs no environment. With `source_follows`, `check_behaviors` judges lessons."""
    return _collect(config, _config_verdicts(config, source_follows))


def check_behavior(config: Config, behavior: Behavior) -> Report:
    """One behavior against the config, while others may yet appear."""
    if not config.readable:
        return Report()
    verdicts = [*names.check_name(config, behavior, None), *_fit(config, behavior, None)]
    return _collect(config, verdicts)


def check_behaviors(
    config: Config,
    behaviors: Mapping[str, Behavior],
    variants: Sequence[Behavior] | None = None,
    complete: bool = True,
) -> Report:
    """A source's behaviors against the config.

    `variants` are the specs to judge, where one name has several. `complete` is False for a source
    that may have behaviors that it cannot show.
    """
    if not config.readable:
        return Report()
    if unrelated := names.check_unrelated(config, behaviors):
        return _collect(config, [unrelated, "The specs, as the config has settings for none."])
    trainable = {name: behavior for name, behavior in behaviors.items() if behavior.trainable}
    verdicts: list[Verdict] = []
    for behavior in trainable.values():
        verdicts += names.check_name(config, behavior, behaviors)
    for behavior in trainable.values() if variants is None else variants:
        verdicts += _fit(config, behavior, behaviors)
    if complete:
        verdicts += names.check_unused_names(config, behaviors)
        subjects = (_subject(config, behavior, behaviors) for behavior in trainable.values())
        verdicts += teams.check_opponents(list(filter(None, subjects)))
    verdicts += _lessons(config, trainable if complete and trainable else None)
    return _collect(config, verdicts)


def check_writing(config: Config) -> Report:
    """The part of `check_config` that is about the text alone, where all automatic fixes lie."""
    return _collect(config, _writing_verdicts(config))


def check_install(config: Config | None, python: str | os.PathLike[str] | None = None) -> Report:
    return check_installation(config, read_installation(python))


def check_installation(config: Config | None, installed: Installation) -> Report:
    findings = list(install.check_packages(installed))
    if config is None:
        return Report(tuple(findings))
    return _collect(config, [*findings, *install.check_config_against_install(config, installed)])


def distinct(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Without the repeats that anchors and default_settings cause."""
    kept: dict[object, Finding] = {}
    for finding in findings:
        key = (finding.rule, finding.place, finding.message)
        shared = key in kept and kept[key].behavior != finding.behavior
        kept[key] = replace(finding, behavior=None) if shared else finding
    return tuple(kept.values())


def _collect(config: Config, verdicts: Iterable[Verdict]) -> Report:
    try:
        verdicts = list(verdicts)
    except OSError as error:
        raise ToolkitError(
            f"Cannot look at {error.filename}: {error.strerror}.",
            "Check that path, which comes from the config or its flags, and its permissions.",
        ) from error
    findings = distinct(verdict for verdict in verdicts if isinstance(verdict, Finding))
    unchecked = dict.fromkeys(verdict for verdict in verdicts if isinstance(verdict, str))
    return without_silenced(config, Report(findings, unchecked=tuple(unchecked)))


def _writing_verdicts(config: Config) -> Iterator[Verdict]:
    yield from text.check_text(config)
    yield from check_comments(config)
    if config.readable:
        yield from keys.check_keys(config)
        yield from values.check_values(config)


def _config_verdicts(config: Config, source_follows: bool) -> Iterator[Verdict]:
    yield from _writing_verdicts(config)
    if not config.readable:
        yield "The settings, until the file can be read."
        return
    yield from trainer_types.check_trainer_types(config)
    for trainer in filter(None, [config.defaults, *config.behaviors.values()]):
        yield from conflicts.check_refused_conflicts(trainer)
    for trainer in config.trainers:
        yield from _trainer_verdicts(config, trainer)
    yield from parameters.check_parameters(config)
    if not source_follows:
        yield from _lessons(config, None)
    yield from run.check_run(config)
    yield from starting_weights.check_listed_starts(config)
    yield from install.check_threading(config, config.root["torch_settings.device"], Severity.ERROR)
    if run.resumes(config) and run.run_folder(config) is None:
        yield "The run to resume: give its --run-id."


def _trainer_verdicts(config: Config, trainer: Setting) -> Iterator[Verdict]:
    yield from conflicts.check_training_conflicts(config, trainer)
    yield from rewards.check_rewards(config, trainer)
    yield from demos.check_demos(config, trainer)


def _lessons(config: Config, present: Mapping[str, Behavior] | None) -> Iterator[Finding]:
    if present is not None:
        # A name that the config lists too is at fault there, if anywhere, or may appear late.
        known = dict.fromkeys([*map(name_in_config, present), *config.behaviors])
        yield from parameters.check_lesson_behaviors(config, known, "in the game", certain=True)
    elif config.behaviors:
        certain = config.defaults is None
        yield from parameters.check_lesson_behaviors(config, config.behaviors, "listed", certain)


def _subject(
    config: Config, behavior: Behavior, present: Mapping[str, Behavior] | None
) -> Subject | None:
    """A misspelt name is judged with the settings meant for it, so that one pass finds all."""
    trainer = config.behaviors.get(name_in_config(behavior.name))
    if trainer is None and config.defaults is None:
        trainer = config.behaviors.get(names.counterpart(config, behavior, present or {}) or "")
    trainer = trainer or config.defaults
    return Subject(config, trainer, behavior) if trainer else None


def _fit(
    config: Config, behavior: Behavior, present: Mapping[str, Behavior] | None
) -> Iterator[Verdict]:
    subject = _subject(config, behavior, present)
    if subject is None:
        yield f"The spec of {behavior.name}, as the config has no settings for it."
        return
    trainer = subject.trainer
    if trainer not in config.trainers:
        yield from _trainer_verdicts(config, trainer)
    yield from actions.check_actions(subject)
    yield from sensors.check_sensors(subject)
    yield from teams.check_teams(subject)
    yield from memory.check_memory(subject)
    yield from demos.check_demos_fit(config, trainer, behavior)
    yield from starting_weights.check_start(config, trainer, behavior)
