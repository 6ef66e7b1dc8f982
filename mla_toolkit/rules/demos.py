"""The demonstrations that cloning and GAIL learn from."""

import os
from collections.abc import Iterator

from mla_toolkit.config.settings import Setting
from mla_toolkit.config.trainer_config import Config
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.rules.config.paths import locate, missing_file
from mla_toolkit.specs import Behavior, BehaviorSpec
from mla_toolkit.unity.demo import Demo, DemoError, read_demo

DEMO_UNUSABLE = Rule(
    "demo-unusable",
    Severity.ERROR,
    "mlagents cannot learn from a demo.",
    "`demo_path` must be a `.demo` file or a folder with some directly inside. A demo is of no use"
    " if it is damaged, has fewer than two steps, or holds PNG images recorded with Unity package"
    " 2.x. A recording that was never finished is a warning, since it may end early.",
)
DEMO_MISMATCH = Rule(
    "demo-mismatch",
    Severity.ERROR,
    "A demo has other sensors or actions than the behavior.",
    "Any change to sensors, Space Size, stacking or actions makes older demos unusable, and"
    " mlagents crashes when the agent connects. All demos in one folder must match too.",
)
DEMO_ACTION_RANGE = Rule(
    "demo-action-range",
    Severity.WARNING,
    "A demo has continuous actions outside [-1, 1].",
    "A trained policy only sends actions from -1 to 1, so it can never do what such a demo shows."
    " `Heuristic` should write values in that range, and `OnActionReceived` scale them.",
)

_DEMO_PATHS = ("behavioral_cloning.demo_path", "reward_signals.gail.demo_path")
_ROUNDING = 1e-4
_RECORD_AGAIN = "Record it again with the agent as it is now."


def check_demos(config: Config, trainer: Setting) -> Iterator[Finding]:
    for setting in _demo_settings(trainer):
        found_from = locate(config, setting.value, os.path.exists)
        if found_from != "":
            yield missing_file(config, setting, found_from)
        if found_from is not None:
            yield from _contents(setting, os.path.join(found_from, setting.value))


def check_demos_fit(config: Config, trainer: Setting, behavior: Behavior) -> Iterator[Finding]:
    """Only the first demo is compared: `check_demos` has compared the others with that one."""
    for setting in _demo_settings(trainer):
        found_from = locate(config, setting.value, os.path.exists)
        paths = [] if found_from is None else _files(os.path.join(found_from, setting.value))
        demo = next((d for d in map(_read, paths) if isinstance(d, Demo)), None)
        if demo and not _flaw(demo) and (differences := _differences(demo.behavior.spec, behavior)):
            yield DEMO_MISMATCH.finding(
                f"{demo.path} does not fit {behavior.name}: {differences}. The run crashes when"
                " the agent connects.",
                _RECORD_AGAIN,
                setting.place,
                behavior=behavior.name,
            )


def _demo_settings(trainer: Setting) -> list[Setting]:
    """One setting for each path, since cloning and GAIL often share theirs."""
    settings = [setting for path in _DEMO_PATHS if (setting := trainer.find(path))]
    return list({s.value: s for s in settings if s.value is not None}.values())


def _files(path: str) -> list[str]:
    folder, _, names = next(os.walk(path), ("", [], [path]))
    return [os.path.join(folder, name) for name in sorted(names) if name.endswith(".demo")]


def _read(path: str) -> Demo | DemoError:
    try:
        return read_demo(path)
    except DemoError as error:
        return error


def _contents(setting: Setting, path: str) -> Iterator[Finding]:
    def report(rule: Rule, message: str, fix: str, severity: Severity | None = None) -> Finding:
        return rule.finding(
            message, fix, setting.place, behavior=setting.behavior, severity=severity
        )

    paths, first, steps = _files(path), None, 0
    if not paths:
        what = "has no .demo file directly inside" if os.path.isdir(path) else "is not a .demo file"
        yield report(DEMO_UNUSABLE, f"{path} {what}, so the run crashes.", "Name a .demo file.")
    for demo in map(_read, paths):
        if isinstance(demo, DemoError):
            yield report(DEMO_UNUSABLE, demo.message, demo.help)
            continue
        steps += demo.steps
        if flaw := _flaw(demo):
            yield report(DEMO_UNUSABLE, f"{demo.path} {flaw}: the run crashes.", _RECORD_AGAIN)
        elif first and (differences := _differences(demo.behavior.spec, first.behavior)):
            message = f"{demo.path} does not match {first.path}, read with it: {differences}."
            yield report(DEMO_MISMATCH, message, "Keep demos of one agent version in a folder.")
        elif not demo.finished:
            message = f"{demo.path} was not finished: steps may be missing or misread."
            yield report(DEMO_UNUSABLE, message, _RECORD_AGAIN, Severity.WARNING)
        elif excess := _out_of_range(demo):
            fix = "Have Heuristic write -1 to 1, scale in OnActionReceived, and record again."
            yield report(DEMO_ACTION_RANGE, excess, fix)
        first = first or demo
    if steps == 1 and first:
        message = f"{first.path} has a single step, and learning takes two: nothing is imitated."
        yield report(DEMO_UNUSABLE, message, "Record a longer demo.")


def _flaw(demo: Demo) -> str | None:
    spec = demo.behavior.spec
    if any(sensor.channels_last and sensor.compressed for sensor in spec.observations):
        return "has images in the order of Unity package 2.x, which mlagents 1.x cannot read"
    return None


def _out_of_range(demo: Demo) -> str | None:
    outside = [
        (abs(value), index, value)
        for row in demo.continuous_actions
        for index, value in enumerate(row)
        if not abs(value) <= 1 + _ROUNDING
    ]
    if not outside:
        return None
    _, index, value = max(outside)
    return (
        f"{demo.path} has {len(outside):,} continuous action values outside [-1, 1], as far as"
        f" {value:.4g} (action {index}). A trained agent cannot repeat them."
    )


def _differences(recorded: BehaviorSpec, behavior: Behavior) -> str:
    spec, found = behavior.spec, []
    if not behavior.unknown_observations:
        theirs, ours = ([list(s.shape) for s in each.observations] for each in (recorded, spec))
        if theirs != ours:
            found.append(f"its observations have shapes {theirs}, not {ours}")
    if not behavior.unknown_actions:
        if recorded.continuous != spec.continuous:
            found.append(f"it has {recorded.continuous} continuous actions, not {spec.continuous}")
        if recorded.branches != spec.branches:
            found.append(
                f"it has discrete branches {list(recorded.branches)}, not {list(spec.branches)}"
            )
    return "; ".join(found)
