"""The run as a whole: its build, its folder and what it would overwrite."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mla_toolkit.config.settings import Setting
from mla_toolkit.config.spelling import nearest
from mla_toolkit.config.trainer_config import Config
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.rules.config.paths import locate, missing_file
from mla_toolkit.runs.layout import BehaviorFolder

LONG_RUN_STEPS = 50_000

ENVS_WITHOUT_BUILD = Rule(
    "envs-without-build",
    Severity.ERROR,
    "`num_envs` is above 1, and no build is named.",
    "The Editor is a single environment, so mlagents refuses this. With `--spec`, `--project` or"
    " `--mock` it is a warning, since you may add `--env` when you train.",
)
RUN_EXISTS = Rule(
    "run-exists",
    Severity.ERROR,
    "The run's folder exists, with neither `--resume` nor `--force`.",
    "mlagents refuses to start. Run folders are judged only when a run id is given, as a flag or"
    " in the config.",
)
RUN_NOT_FOUND = Rule(
    "run-not-found",
    Severity.ERROR,
    "There is no run or checkpoint to resume or to initialize from.",
    "`--resume` needs `results/RUN/BEHAVIOR/checkpoint.pt` for each behavior in the game."
    " `--initialize-from` takes a run id, not a path, and needs that file for every behavior that"
    " the config lists.",
)
FORCE_ERASES_RUN = Rule(
    "force-erases-run",
    Severity.ERROR,
    "`force` is about to overwrite work.",
    "Forcing deletes a run's TensorBoard history and overwrites its latest checkpoint and model."
    f" It is reported for a run of {LONG_RUN_STEPS:,} steps or more (a warning if you typed"
    " `--force`, since `force: true` in a file is easily forgotten), and for any run that this one"
    " initializes from. mla-learn keeps a backup, so only the latter is reported for it.",
)
RESUME_OVERRIDES_INIT = Rule(
    "resume-and-initialize",
    Severity.WARNING,
    "The run is told both to resume and to initialize from another run.",
    "mlagents does one and drops the other. A flag beats the config, and otherwise resuming wins.",
)


def resumes(config: Config) -> bool:
    """Whether the run resumes, by mlagents' order of precedence."""
    flags = config.launch.flags
    overridden = "initialize_from" in flags and "resume" not in flags
    return bool(config.root["checkpoint_settings.resume"]) and not overridden


def run_folder(config: Config) -> Path | None:
    """None unless a run id is given."""
    named = config.root.has("checkpoint_settings.run_id")
    return _in_results(config, "run_id") if named else None


def init_folder(config: Config) -> Path | None:
    return None if resumes(config) else _in_results(config, "initialize_from")


def behavior_folders(run: Path) -> list[BehaviorFolder]:
    return [BehaviorFolder(run / name) for name in _subfolders(run) if name != "run_logs"]


def _subfolders(folder: Path) -> list[str]:
    return sorted(next(os.walk(folder), ("", [], []))[1]) if os.path.isdir(folder) else []


def _in_results(config: Config, key: str) -> Path | None:
    results, run = (config.root[f"checkpoint_settings.{k}"] for k in ("results_dir", key))
    return None if results is None or run is None else Path(results, run)


def check_run(config: Config) -> Iterator[Finding]:
    yield from _build(config)
    section = config.root.find("checkpoint_settings")
    if section is None:
        return
    if section["resume"] and section["initialize_from"] is not None:
        winner = "resumes" if resumes(config) else "starts over from that run's weights"
        yield RESUME_OVERRIDES_INIT.finding(
            f"Both resume and initialize_from ({section['initialize_from']}) are set. The run"
            f" {winner}, and the other is ignored.",
            "Keep only the one that you mean.",
            section.at("initialize_from") or section.at("resume"),
        )
    if (source := init_folder(config)) and not os.path.isdir(source):
        yield _no_such_run(source, "initialize from", section, "initialize_from")
    if (folder := run_folder(config)) and None not in (section["resume"], section["force"]):
        yield from _folder(config, section, folder)


def _build(config: Config) -> Iterator[Finding]:
    launch, build = config.launch, config.root.find("env_settings.env_path")
    copies = config.root["env_settings.num_envs"]
    if build is None or build.reading.fault or launch.simulated:
        return
    if build.value is None and copies and copies > 1:
        yield ENVS_WITHOUT_BUILD.finding(
            f"num_envs is {copies}, which needs a build: without one mlagents refuses to start.",
            "Add --env BUILD or env_path, or set num_envs to 1 to train in the Editor.",
            config.root.at("env_settings.num_envs"),
            severity=Severity.WARNING if launch.build_unknown else Severity.ERROR,
        )
    elif build.value and build.in_file and (found := locate(config, build.value, _is_build)) != "":
        yield missing_file(config, build, found)


def _is_build(path: str) -> bool:
    """mlagents drops a build's suffix and tries those of the platform."""
    stem = re.sub(r"\.(app|exe|x86_64|x86)$", "", path.strip())
    return os.path.exists(stem) or ("\0" not in stem and bool(glob.glob(glob.escape(stem) + ".*")))


def _no_such_run(folder: Path, purpose: str, section: Setting, key: str) -> Finding:
    guess = nearest(folder.name, _subfolders(folder.parent))
    fix = "Give the id of a run in the results folder, and start where that folder is."
    if purpose == "resume":
        fix += " To begin a new run, do not resume."
    return RUN_NOT_FOUND.finding(
        f"There is no run to {purpose} at {folder}, so mlagents refuses to start.",
        f"Did you mean {guess}?" if guess else fix,
        section.at(key),
    )


def _folder(config: Config, section: Setting, folder: Path) -> Iterator[Finding]:
    if not os.path.isdir(folder):
        if resumes(config):
            yield _no_such_run(folder, "resume", section, "run_id")
    elif resumes(config):
        return
    elif not section["force"]:
        yield RUN_EXISTS.finding(
            f"{folder} exists already, so mlagents refuses to start.",
            "Choose a new --run-id, add --resume to continue that run, or --force to overwrite it.",
            section.at("run_id"),
        )
    elif config.trains:
        yield from _forced(config, section, folder)


def _steps_trained(folder: Path) -> int:
    """From file names, and from the run's status in case the numbered files were cleared out."""
    folders = behavior_folders(folder)
    steps = [step for each in folders for suffix in (".pt", ".onnx") for step in each.steps(suffix)]
    with contextlib.suppress(OSError):
        status = (folder / "run_logs" / "training_status.json").read_bytes()
        steps += map(int, re.findall(rb'"steps": *(\d{1,18})', status))
    return max(steps, default=0)


def _forced(config: Config, section: Setting, folder: Path) -> Iterator[Finding]:
    sources = [init_folder(config), *(trainer["init_path"] for trainer in config.trainers)]
    real = folder.resolve()
    if any(s and os.path.exists(s) and Path(s).resolve().is_relative_to(real) for s in sources):
        yield FORCE_ERASES_RUN.finding(
            f"This run takes its first weights from {folder}, and force overwrites that same run.",
            "Use --resume to continue it, or a new --run-id to branch from it.",
            section.at("force"),
        )
        return
    steps = _steps_trained(folder)
    if steps >= LONG_RUN_STEPS and not config.launch.by_mla_learn:
        typed = "force" in config.launch.flags
        yield FORCE_ERASES_RUN.finding(
            f"{'--force' if typed else 'force: true'} will overwrite {folder}, which has trained"
            f" for {steps:,} steps: its TensorBoard history, latest checkpoint and model.",
            "Choose a new --run-id, or use --resume to continue that run.",
            section.at("force"),
            severity=Severity.WARNING if typed else Severity.ERROR,
        )
