"""Training, as `mla-learn` does it."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mla_toolkit import dependencies
from mla_toolkit.config.encoding import Encoding
from mla_toolkit.config.trainer_config import Config, Launch, load_config, parse_config
from mla_toolkit.errors import ToolkitError
from mla_toolkit.findings import Finding, Report
from mla_toolkit.findings.formats import write_report
from mla_toolkit.rules.catalog import known_rules
from mla_toolkit.rules.checks import check_behavior, check_config, check_install
from mla_toolkit.rules.image_order import check_image_order
from mla_toolkit.specs import Behavior
from mla_toolkit.training.outcome import RunOutcome

if TYPE_CHECKING:
    from mla_toolkit.mock.scene import SceneSource

Outcome = RunOutcome  # its name in 0.1
_NO_CONFIG = "default_settings: {trainer_type: ppo}"  # what mlagents-learn runs without one


class InvalidRun(ToolkitError):
    """Validation found errors. `report` has them."""

    def __init__(self, report: Report) -> None:
        super().__init__(
            "Stopped by the findings above.",
            "Mend them, pass over a rule with --ignore RULE, or train anyway with --no-validate.",
        )
        self.args = (report,)  # what pickle passes back to this constructor
        self.report = report


def print_report(report: Report) -> None:
    write_report(report, "text", sys.stderr)


def learn(
    config: str | os.PathLike[str] | None,
    flags: Mapping[str, Any] | None = None,
    *,
    mock: SceneSource | None = None,
    stock_sac: bool = False,
    validate: bool = True,
    strict: bool = False,
    ignore: Collection[str] = (),
    show: Callable[[Report], None] = print_report,
) -> RunOutcome:
    """Train until `max_steps` or Ctrl-C, and save. One run at a time in a process.

    `flags` holds those of mlagents-learn under their config keys, such as `{"run_id": "kart",
    "resume": True}`. `show` gets the findings as they arise. Raises `InvalidRun` if there are
    errors among them, and other `ToolkitError`s if the run cannot start or go on.
    """
    dependencies.require_trainers("Training")
    flags = dict(flags or {})
    if mock is not None:
        if flags.get("env_path") is not None:
            raise ToolkitError("--mock and --env both name an environment.", "Give one of them.")
        flags["env_path"] = "mock"  # mlagents allows num_envs above 1 only with a build
    launch = Launch(flags, by_mla_learn=True, stock_sac=stock_sac, simulated=mock is not None)
    loaded = _load(config, launch)
    gate = _Gate(loaded, known_rules(ignore), strict, show)
    if validate:
        gate.check_setup()

    from mla_toolkit.mock.scene import load_scene

    scene = None if mock is None else load_scene(mock)

    with _heavy_imports():
        from mla_toolkit.training.options import run_options
        from mla_toolkit.training.run import train
        from mla_toolkit.upstream.run_state import fresh_run_state

    with fresh_run_state():
        options = run_options(loaded, flags)
        return train(
            options, scene, stock_sac, gate.check_behaviors if validate else lambda *_: None
        )


@contextlib.contextmanager
def _heavy_imports() -> Iterator[None]:
    """A quarter of torch's import time goes into collections that find nothing to free."""
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    first_time = "torch" not in sys.modules and gc.isenabled()
    if first_time:
        gc.disable()
    try:
        yield
    finally:
        if first_time:
            gc.freeze()  # nor need later ones walk these objects, the last at exit among them
            gc.enable()


def _load(path: str | os.PathLike[str] | None, launch: Launch) -> Config:
    if path is None:
        return parse_config(_NO_CONFIG, "the default config", Encoding(), launch)
    return load_config(
        path,
        launch.flags,
        by_mla_learn=True,
        stock_sac=launch.stock_sac,
        simulated=launch.simulated,
    )


class _Gate:
    """Shows each finding once, and stops the run at errors."""

    def __init__(
        self, config: Config, ignored: Collection[str], strict: bool, show: Callable[[Report], None]
    ) -> None:
        self._config = config
        self._ignored = ignored
        self._strict = strict
        self._show = show
        self._shown: set[Finding] = set()

    def check_setup(self) -> None:
        findings = check_config(self._config).findings + check_install(self._config).findings
        self._judge(Report(findings))

    def check_behaviors(self, behaviors: list[Behavior], package_version: str) -> None:
        named = {behavior.name: behavior for behavior in behaviors}
        findings = check_image_order(
            named, package_version, dependencies.installed_version("mlagents")
        )
        for behavior in behaviors:
            findings += check_behavior(self._config, behavior).findings
        self._judge(Report(tuple(findings), named))

    def _judge(self, report: Report) -> None:
        new = tuple(f for f in report.without(self._ignored).findings if f not in self._shown)
        self._shown.update(new)
        report = replace(report, findings=new)
        if new:
            self._show(report)
        if report.exit_code(self._strict):
            raise InvalidRun(report)
