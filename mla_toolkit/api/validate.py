"""Will this config train on this environment, as written?"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mla_toolkit.config.installation import Installation, read_installation
from mla_toolkit.config.spelling import nearest
from mla_toolkit.config.trainer_config import Config, load_config
from mla_toolkit.findings import Report, Severity
from mla_toolkit.rules import checks
from mla_toolkit.rules.behavior.names import check_name
from mla_toolkit.rules.catalog import known_rules
from mla_toolkit.rules.silencing import without_silenced
from mla_toolkit.sources import FilePath, Source, SourceRequest, read_source

if TYPE_CHECKING:
    from mla_toolkit.unity.live.probe_facts import Probe
    from mla_toolkit.unity.project.project import Selection
    from mla_toolkit.unity.project.reader import Project

_PLAYER_SETTINGS = {
    "base_port": "env_settings.base_port",
    "timeout_wait": "env_settings.timeout_wait",
    "no_graphics": "engine_settings.no_graphics",
}


def validate(
    config: FilePath | None,
    source: SourceRequest | None = None,
    flags: Mapping[str, Any] | None = None,
    *,
    python: FilePath | None = None,
    ignore: Collection[str] = (),
) -> Report:
    """Check a config, the behaviors of `source`, and the install of `python` (default: this one).

    `flags` are those of mlagents-learn, by the name of the setting: {"run_id": "kart"}. Without a
    config, only the source and the install are checked. Raises ToolkitError if a check cannot run.
    """
    ignored, request, flags = known_rules(ignore), source or SourceRequest(), dict(flags or {})
    if request.env is not None:
        flags["env_path"] = os.fspath(request.env)
    build_unknown = request.given and request.env is None and not request.editor
    loaded = None if config is None else load_config(config, flags, build_unknown=build_unknown)
    installed = read_installation(python)
    reports = [checks.check_installation(loaded, installed)]
    if loaded:
        reports.append(checks.check_config(loaded, source_follows=request.given))
    if request.given:
        found = read_source(_with_player_settings(request, loaded))
        reports += _source_reports(loaded, request, found, installed)
    elif loaded:
        reports.append(Report(unchecked=(_no_source(loaded),)))
    report = _merged(reports)
    return (without_silenced(loaded, report) if loaded else report).without(ignored)


def _no_source(config: Config) -> str:
    if build := config.root["env_settings.env_path"]:
        return f"Your agents. env_path is launched only on request: add --env {build}"
    return "Your agents. To check them too, add --project, --editor, --env or --spec."


def _with_player_settings(request: SourceRequest, config: Config | None) -> SourceRequest:
    """Start the game as the config would, since it may need its arguments to run at all."""
    if config is None or not (request.env or request.editor):
        return request
    settings = {name: config.root.find(path) for name, path in _PLAYER_SETTINGS.items()}
    written = {name: s.value for name, s in settings.items() if s and s.in_file and s.value}
    arguments = config.root.items("env_settings.env_args")
    if arguments and not request.env_args:
        written["env_args"] = tuple(item.node.text for item in arguments)
    if request.editor:
        written.pop("base_port", None)  # as in mlagents, it is for builds only
    usual = SourceRequest()
    unset = {k: v for k, v in written.items() if getattr(request, k) == getattr(usual, k)}
    return replace(request, **unset)


def _source_reports(
    config: Config | None, request: SourceRequest, source: Source, installed: Installation
) -> Iterator[Report]:
    from mla_toolkit.rules.image_order import check_image_order

    yield Report(behaviors=source.behaviors)
    mlagents, judged = installed.version_text("mlagents"), source.behaviors
    suffix = Path(request.spec).suffix.lower() if request.spec else ""
    if source.project:
        selection = source.project.select(config.behaviors if config else ())
        judged = selection.behaviors
        yield from _project_reports(config, source.project, selection, mlagents)
    elif config and suffix in (".demo", ".onnx"):
        yield from _recording_reports(config, source, named=suffix == ".demo")
    elif config:
        yield checks.check_behaviors(config, source.behaviors)
    trainable = {name: behavior for name, behavior in judged.items() if behavior.trainable}
    yield Report(tuple(check_image_order(trainable, source.package_version, mlagents)))
    if source.probe:
        yield _probe_report(config, source.probe)
    elif config:
        yield Report(unchecked=("Observation and reward values, which need --env or --editor.",))


def _project_reports(
    config: Config | None, project: Project, selection: Selection, mlagents: str | None
) -> Iterator[Report]:
    from mla_toolkit.rules.project.checks import check_project
    from mla_toolkit.rules.project.script_spec import with_confirmations_joined

    def trainer_of(name: str) -> str | None:
        trainer = config.trainer_for(name) if config else None
        return trainer["trainer_type"] if trainer else None

    parameters = config.root.items("environment_parameters") if config else []
    places = {parameter.key: parameter.node.key_place for parameter in parameters}
    yield Report(behaviors=selection.behaviors)  # of a name's several specs, show the judged one
    reports = [check_project(project, selection, trainer_of, places, mlagents)]
    if config:
        reports.append(
            checks.check_behaviors(
                config, selection.behaviors, selection.variants, selection.complete
            )
        )
    report = _merged(reports)
    yield replace(report, findings=with_confirmations_joined(report.findings))


def _recording_reports(config: Config, source: Source, named: bool) -> Iterator[Report]:
    """A demo or a model shows one behavior, under a name that the game may no longer use."""
    (behavior,) = source.behaviors.values()
    names = list(config.behaviors)
    sole = names[0] if len(names) == 1 else None
    name = behavior.name if behavior.name in names else nearest(behavior.name, names) or sole
    if named and config.readable:
        findings = check_name(config, behavior, source.behaviors)
        yield Report(tuple(replace(finding, severity=Severity.WARNING) for finding in findings))
    if name is None and config.defaults is None:
        yield Report(unchecked=(f"The spec, as no behavior is named like {source.label}.",))
        return
    renamed = replace(behavior, name=name or behavior.name)
    yield checks.check_behaviors(config, {renamed.name: renamed}, complete=False)
    if not named:
        yield Report(unchecked=("Behavior names, which a model does not record.",))


def _probe_report(config: Config | None, probe: Probe) -> Report:
    from mla_toolkit.rules.probe import check_probe, probe_limits, probe_tables

    trainers = {name: config.trainer_for(name) for name in probe.behaviors} if config else {}
    normalized = [name for name, t in trainers.items() if t and t["network_settings.normalize"]]
    return Report(
        tuple(check_probe(probe, normalized)),
        unchecked=tuple(probe_limits(probe)),
        tables=tuple(probe_tables(probe)),
        details={"probe": probe.as_dict()},
    )


def _merged(reports: list[Report]) -> Report:
    return Report(
        checks.distinct(finding for report in reports for finding in report.findings),
        {name: behavior for report in reports for name, behavior in report.behaviors.items()},
        tuple(dict.fromkeys(item for report in reports for item in report.unchecked)),
        tuple(table for report in reports for table in report.tables),
        {key: value for report in reports for key, value in report.details.items()},
    )
