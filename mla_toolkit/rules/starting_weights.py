"""The checkpoint that a behavior resumes or initializes from."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mla_toolkit import dependencies
from mla_toolkit.config.settings import Setting
from mla_toolkit.config.trainer_config import ON_POLICY_TRAINERS, SAC_TRAINERS, Config
from mla_toolkit.errors import ToolkitError
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.places import Place
from mla_toolkit.rules.config import run
from mla_toolkit.rules.config.paths import MISSING_FILE, locate, missing_file
from mla_toolkit.rules.config.wording import listed
from mla_toolkit.runs.layout import BehaviorFolder
from mla_toolkit.specs import Behavior

if TYPE_CHECKING:
    from mla_toolkit.checkpoints.architecture import Architecture, Network

INIT_PATH_BEATS_RESUME = Rule(
    "init-path-beats-resume",
    Severity.ERROR,
    "`init_path` is still set while resuming.",
    "mlagents-learn loads `init_path` in place of the run's own checkpoint, and then overwrites"
    " that checkpoint, so everything learned since is lost. mla-learn and `hardened_sac` resume"
    " properly.",
)
FLAG_SKIPS_DEFAULTS = Rule(
    "flag-skips-defaults",
    Severity.ERROR,
    "A flag does not reach a behavior that is only covered by `default_settings`.",
    "mlagents-learn applies `--initialize-from` and `--deterministic` to the behaviors that are"
    " listed under `behaviors`, and silently not to others.",
)
CHECKPOINT_UNREADABLE = Rule(
    "checkpoint-unreadable",
    Severity.ERROR,
    "The checkpoint to start from is damaged.",
    "A run that is killed while saving leaves `checkpoint.pt` cut short. The numbered checkpoints"
    " beside it are usually intact, and mla-learn falls back to them by itself.",
)
CHECKPOINT_MISMATCH = Rule(
    "checkpoint-mismatch",
    Severity.ERROR,
    "The checkpoint to start from has other sensors, actions or network settings.",
    "mlagents only warns, resets what does not fit, and usually crashes at the first update. When"
    " resuming, it overwrites `checkpoint.pt` on the way out. It is a warning when initializing"
    " with only another trainer, depth or normalization, where the layers that fit are used.",
)
RUN_FINISHED = Rule(
    "run-finished",
    Severity.WARNING,
    "The run to resume has already reached `max_steps`.",
    "`max_steps` counts from the start of the first run, so resuming ends at once.",
)

_SURVIVABLE = ("num_layers", "normalize", "the checkpoint's continuous actions")


class _Start(NamedTuple):
    path: Path
    resumes: bool
    place: Place | None


def check_listed_starts(config: Config) -> Iterator[Finding | str]:
    """What can be told without a source. A string is something that could not be checked."""
    folder = run.run_folder(config)
    falls_back = all(_saves_safely(config, trainer) for trainer in config.trainers)
    if folder and run.resumes(config) and os.path.isdir(folder) and not falls_back:
        saved = [each for each in run.behavior_folders(folder) if each.latest_checkpoint.is_file()]
        if not saved:
            yield _nothing_to_resume(config, None, folder)
    for trainer in config.trainers:
        yield from _init_path(config, trainer)
        if trainer.behavior is None:
            yield from _skipped_flags(config, None)
            continue
        start = _start(config, trainer.key, trainer)
        if start and os.path.isfile(start.path):
            yield from _contents(config, trainer, start, None)
        elif start and not start.resumes and not _is_own_path(config, trainer):
            yield run.RUN_NOT_FOUND.finding(
                f"{start.path} is missing, and {trainer.key} is to be initialized from it, so"
                " mlagents refuses to start.",
                f"Use a run that trained {trainer.key}, or give this behavior an init_path.",
                start.place,
                behavior=trainer.behavior,
            )


def check_start(config: Config, trainer: Setting, behavior: Behavior) -> Iterator[Finding | str]:
    if trainer.behavior is None and config.behaviors:
        yield from _init_path(config, trainer)
        yield from _skipped_flags(config, behavior.name)
    start = _start(config, trainer.behavior or behavior.name, trainer)
    if start is None or config.launch.by_mla_learn:
        return
    if os.path.isfile(start.path):
        if trainer.behavior is None:
            yield from _contents(config, trainer, start, None)
        yield from _contents(config, trainer, start, behavior)
    elif start.resumes and not _saves_safely(config, trainer):
        folder = start.path.parent.parent
        if any(each.latest_checkpoint.is_file() for each in run.behavior_folders(folder)):
            yield _nothing_to_resume(config, behavior.name, folder)


def _saves_safely(config: Config, trainer: Setting) -> bool:
    return config.launch.by_mla_learn or trainer["trainer_type"] == "hardened_sac"


def _is_own_path(config: Config, trainer: Setting) -> bool:
    """With --initialize-from, a bare file name means a checkpoint of that run."""
    path = trainer["init_path"]
    return path is not None and bool(os.path.dirname(path) or not run.init_folder(config))


def _start(config: Config, name: str, trainer: Setting) -> _Start | None:
    if run.resumes(config):
        folder, place = run.run_folder(config), config.root.at("checkpoint_settings.resume")
        return (
            _Start(BehaviorFolder(folder / name).latest_checkpoint, True, place) if folder else None
        )
    if _is_own_path(config, trainer):
        return _Start(Path(trainer["init_path"]), False, trainer.at("init_path"))
    source = run.init_folder(config)
    if source is None or trainer.behavior is None or not os.path.isdir(source):
        return None
    if trainer["init_path"] is not None:
        return _Start(source / name / trainer["init_path"], False, trainer.at("init_path"))
    return _Start(BehaviorFolder(source / name).latest_checkpoint, False, trainer.place)


def _init_path(config: Config, trainer: Setting) -> Iterator[Finding]:
    setting = trainer.find("init_path")
    if setting is None or not _is_own_path(config, trainer):
        return
    if run.resumes(config):
        if not _saves_safely(config, trainer):
            yield INIT_PATH_BEATS_RESUME.finding(
                "The run is resumed, but mlagents-learn loads init_path in place of the run's own"
                " checkpoint, and then overwrites that. All progress since would be lost.",
                "Remove init_path before you resume, or train with mla-learn.",
                setting.place,
                behavior=setting.behavior,
            )
    elif os.path.isdir(setting.value):
        yield MISSING_FILE.finding(
            f"init_path '{setting.value}' is a folder, so the run crashes as it starts.",
            "Name a .pt file in it, such as BEHAVIOR/checkpoint.pt.",
            setting.place,
            behavior=setting.behavior,
        )
    elif (found := locate(config, setting.value, os.path.isfile)) != "":
        yield missing_file(config, setting, found)


def _skipped_flags(config: Config, name: str | None) -> Iterator[Finding]:
    used = {
        "--initialize-from": run.init_folder(config),
        "--deterministic": config.launch.flags.get("deterministic"),
    }
    if not config.launch.by_mla_learn and config.defaults and any(used.values()):
        yield FLAG_SKIPS_DEFAULTS.finding(
            f"mlagents-learn silently ignores {listed(flag for flag in used if used[flag])} for"
            f" {name or 'every behavior'}, as it is not listed under behaviors.",
            f"Add `{name or 'YourBehaviorName'}: {{}}` under `behaviors:`.",
            config.defaults.place,
            behavior=name,
        )


def _nothing_to_resume(config: Config, name: str | None, folder: Path) -> Finding:
    return run.RUN_NOT_FOUND.finding(
        f"{folder} has no checkpoint.pt for {name or 'any behavior'}, so resuming crashes.",
        "Check that the Behavior Name is the one that the run trained. If the run never saved,"
        " start it again with --force.",
        config.root.at("checkpoint_settings.resume"),
        behavior=name,
    )


def _contents(
    config: Config, trainer: Setting, start: _Start, behavior: Behavior | None
) -> Iterator[Finding | str]:
    """Compare with the network settings, or with `behavior`. mla-learn does so as it loads."""
    kind = trainer["trainer_type"]
    if config.launch.by_mla_learn or kind not in (*SAC_TRAINERS, *ON_POLICY_TRAINERS):
        return
    try:
        dependencies.require_trainers(f"Reading {start.path}")
    except ToolkitError as error:
        yield error.message
        return
    from mla_toolkit.checkpoints import architecture, differences, loading

    try:
        checkpoint = loading.load_checkpoint(start.path)
        stored = architecture.read_architecture(checkpoint[loading.POLICY], str(start.path))
    except loading.CheckpointError as error:
        if behavior is None:
            falls_back = start.resumes and _saves_safely(config, trainer)
            severity = Severity.WARNING if falls_back else Severity.ERROR
            yield CHECKPOINT_UNREADABLE.finding(
                error.message, error.help, start.place, behavior=trainer.behavior, severity=severity
            )
        return
    wanted = _network(trainer, stored)
    if behavior is None:
        found = differences.network_differences(stored, wanted, kind in SAC_TRAINERS)
        was_sac = "Optimizer:q_network" in checkpoint
        if start.resumes and not stored.continuous and was_sac != (kind in SAC_TRAINERS):
            found.append(f"it was trained by {'SAC' if was_sac else 'PPO or POCA'}, not by {kind}")
        yield from _finished(config, trainer, start, loading.checkpoint_step(checkpoint))
    elif behavior.incomplete:
        yield f"Whether {start.path} fits {behavior.name}, whose spec is incomplete."
        return
    else:
        found = differences.spec_differences(stored, behavior.spec, wanted)
    if found:
        yield _mismatch(config, trainer, start, behavior, found)


def _network(trainer: Setting, stored: Architecture) -> Network:
    """The config's network. A faulty value is reported elsewhere, so it counts as fitting."""
    known = vars(stored.network)
    wanted = {key: trainer[f"network_settings.{key}"] for key in known}
    memory = trainer.find("network_settings.memory")
    wanted["memory_size"] = memory["memory_size"] if memory else 0
    if wanted["num_layers"] == 0:
        wanted["num_layers"] = 1
    return type(stored.network)(**known | {k: v for k, v in wanted.items() if v is not None})


def _finished(
    config: Config, trainer: Setting, start: _Start, step: int | None
) -> Iterator[Finding]:
    steps = trainer["max_steps"]
    if start.resumes and config.trains and step and steps and step >= steps:
        yield RUN_FINISHED.finding(
            f"{start.path} is at step {step:,} and max_steps is {steps:,}, so nothing is trained.",
            "Raise max_steps.",
            trainer.at("max_steps"),
            behavior=trainer.behavior,
        )


def _mismatch(
    config: Config, trainer: Setting, start: _Start, behavior: Behavior | None, found: list[str]
) -> Finding:
    what = f"the sensors and actions of {behavior.name}" if behavior else "this config"
    severity, outcome = Severity.ERROR, "mlagents resets what does not fit, and is likely to crash"
    if start.resumes and _saves_safely(config, trainer):
        outcome = "hardened_sac refuses to resume from it"
    elif start.resumes:
        outcome += ", overwriting checkpoint.pt on the way out"
    elif _saves_safely(config, trainer) or all(text.startswith(_SURVIVABLE) for text in found):
        severity, outcome = Severity.WARNING, "Only the layers that fit are used"
    changed = [f"network_settings.{text.split()[0]}" for text in found]
    written = [path for path in changed if trainer.has(path)]
    return CHECKPOINT_MISMATCH.finding(
        f"{start.path} does not fit {what}: {'; '.join(found)}. {outcome}.",
        "Put back what the checkpoint was trained with, or train from scratch under a new run id.",
        trainer.at(*written) if written else start.place or trainer.place,
        behavior=behavior.name if behavior else trainer.behavior,
        severity=severity,
    )
