"""mla-onnx check: will Unity run a model, does it behave, and is it the checkpoint?"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from mla_toolkit import dependencies
from mla_toolkit.api.onnx_sources import assigned_behavior, choose_in_source
from mla_toolkit.api.onnx_tables import model_details, model_table, parity_table
from mla_toolkit.api.onnx_tracing import Tracing, trace_model
from mla_toolkit.errors import ToolkitError
from mla_toolkit.findings import Finding, Report, Severity, Table
from mla_toolkit.models import fit
from mla_toolkit.models.dry_run import DryRun, observe
from mla_toolkit.models.model import Model, ModelError
from mla_toolkit.models.operators import RUNTIMES, runtime_of_package
from mla_toolkit.models.plot import Subject, draw, refuse_unplottable
from mla_toolkit.models.reading import read_model
from mla_toolkit.models.runtime import Arrays
from mla_toolkit.rules.onnx import dry_run as dry_run_rules
from mla_toolkit.rules.onnx import provenance, setting
from mla_toolkit.rules.onnx.contract import check_contract
from mla_toolkit.rules.onnx.wording import typed
from mla_toolkit.runs import reader as runs
from mla_toolkit.sources import FilePath, Source, SourceRequest, read_source
from mla_toolkit.specs import Behavior


def check_model(
    path: FilePath,
    checkpoint: FilePath | None = None,
    source: SourceRequest | None = None,
    *,
    behavior: str | None = None,
    runtime: str | None = None,
    deterministic: bool = False,
    plot: FilePath | None = None,
) -> Report:
    """Check an .onnx file, or the models of a run folder against the checkpoints beside them.

    `runtime` is a key of `RUNTIMES`, and `deterministic` says that Unity will use the
    deterministic outputs. Raises `ToolkitError` where the check cannot run.
    """
    if runtime not in (None, *RUNTIMES):
        raise ToolkitError(f"There is no runtime {runtime}.", f"Give one of {', '.join(RUNTIMES)}.")
    if plot is not None:
        refuse_unplottable(plot)
    path, sheet = Path(path), _Sheet()
    given = None if checkpoint is None else Path(checkpoint)
    if os.path.isdir(path):
        targets = _folder_targets(path, given, behavior, sheet)
    else:
        targets = [_Target(read_model(path), [given] if given else [], given is not None)]
    if any(target.checkpoints for target in targets):
        dependencies.require_trainers("Comparing a model with its checkpoint")
    facts = read_source(source) if source is not None and source.given else None
    runtime = runtime or runtime_of_package(facts.package_version if facts else None)
    for target in targets:
        chosen = _behavior_for(target, targets, facts, behavior, sheet)
        _check(target, facts, chosen, runtime, deterministic, sheet)
    if plot is not None and sheet.subjects:
        draw(sheet.subjects, plot)
    elif plot is not None:
        sheet.unchecked.append(f"{plot} was not drawn, since no model gave actions to show.")
    return Report(
        tuple(dict.fromkeys(sheet.findings)),
        facts.behaviors if facts else {},
        tuple(dict.fromkeys(sheet.unchecked)),
        tuple(sheet.tables),
        {"models": sheet.models},
    )


@dataclass(frozen=True)
class _Target:
    model: Model
    checkpoints: Sequence[Path]  # the likeliest first
    checkpoint_given: bool = False

    @property
    def behavior(self) -> str:
        return runs.behavior_of_file(Path(self.model.label))


@dataclass
class _Sheet:
    """The parts of the report, as they come in."""

    findings: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    models: list[dict[str, Any]] = field(default_factory=list)
    subjects: list[Subject] = field(default_factory=list)


def _folder_targets(
    path: Path, given: Path | None, behavior: str | None, sheet: _Sheet
) -> list[_Target]:
    targets, folders = [], runs.behavior_folders(path)
    files = runs.models_to_ship(path)
    if not files:
        raise ToolkitError(
            f"There is no .onnx model in {path}.",
            f"It has checkpoints, so make one: mla-onnx export {typed(path)} -o FOLDER"
            if folders
            else "Give a model, or the folder of one run: results/<run id>.",
        )
    if named := [file for file in files if behavior == runs.behavior_of_file(file)]:
        files = named
    elif behavior and len(files) > 1:  # with one model, it can only mean the source's behavior
        listed = ", ".join(file.name for file in files)
        raise ToolkitError(f"There is no model of {behavior} in {path}.", f"It has: {listed}.")
    else:
        sheet.findings += [provenance.no_model(f.path) for f in folders if not runs.models_of(f)]
    if given and len(files) > 1:
        raise ToolkitError(
            f"--checkpoint is for one model, and {path} has {len(files)}.",
            "Leave it out, so that each model meets its own checkpoint, or give one .onnx file.",
        )
    for file in files:
        try:
            checkpoints = [given] if given else runs.likely_checkpoints(file)
            targets.append(_Target(read_model(file), checkpoints, given is not None))
        except ModelError as error:
            sheet.findings.append(provenance.unreadable(file, error))
    return targets


def _behavior_for(
    target: _Target,
    targets: list[_Target],
    source: Source | None,
    wanted: str | None,
    sheet: _Sheet,
) -> Behavior | None:
    model = target.model
    if source is None:
        sheet.unchecked.append("the fit to an agent's sensors and actions, for want of a SOURCE.")
        return None
    misfits = partial(fit.misfits, model)
    chosen = None if wanted else assigned_behavior(source, model.label, misfits)
    known = [each.behavior in source.behaviors for each in targets]
    if not (wanted or chosen) and any(known) and target.behavior not in source.behaviors:
        sheet.unchecked.append(
            f"{model.label} against {source.label}: it has no {target.behavior}."
        )
        return None
    chosen = chosen or choose_in_source(source, wanted, target.behavior, misfits)
    if chosen.incomplete:
        reasons = "; ".join(chosen.incomplete)
        sheet.unchecked.append(f"all of {model.label} against {chosen.name}: {reasons}.")
    return chosen


def _check(
    target: _Target,
    source: Source | None,
    behavior: Behavior | None,
    runtime: str | None,
    deterministic: bool,
    sheet: _Sheet,
) -> None:
    model, real = target.model, None
    sheet.tables.append(model_table(model))
    found = [*check_contract(model), *setting.check_runtime(model, runtime)]
    found += setting.check_entity_layout(model, runtime)
    explained = any(finding.severity is Severity.ERROR for finding in found)
    if source and behavior:
        misfits = fit.misfits(model, behavior)
        found += setting.check_fit(model, behavior, misfits)
        real = fit.as_inputs(model, source.observations.get(behavior.name, ()))
        deterministic = deterministic or bool(behavior.deterministic_inference)
    dry_run = _dry_run(model, real, explained, found, sheet)
    found += setting.check_deterministic(model, dry_run, deterministic)
    tracing = _provenance(target, dry_run, real, sheet)
    found += tracing.findings
    checkpoint, parity = tracing.checkpoint, tracing.parity
    name = behavior.name if behavior else target.behavior
    sheet.findings += [replace(finding, behavior=name) for finding in found]
    sheet.models.append(
        model_details(model)
        | {"behavior": name, "checkpoint": checkpoint and str(checkpoint)}
        | {"parity": parity and parity.as_dict()}
    )
    if dry_run.shown:
        sheet.subjects.append(Subject(model, dry_run.shown, parity))


def _dry_run(
    model: Model, real: Arrays | None, explained: bool, found: list[Finding], sheet: _Sheet
) -> DryRun:
    """`explained`: an error is already known that would keep the model from running."""
    if broken := model.non_finite_weights:
        found += dry_run_rules.check_weights(model, broken)
        sheet.unchecked.append(f"how {model.label} behaves, since its weights are not finite.")
        return DryRun(failure="its weights are not finite")
    dry_run = observe(model, real)
    if not dry_run.ran:
        found += () if explained else dry_run_rules.check_runs(model, dry_run)
        reason = f"onnxruntime says {dry_run.failure}" if dry_run.failure else "it is misshapen"
        sheet.unchecked.append(f"how {model.label} behaves: {reason}.")
    if not dry_run.repeatable:
        sheet.unchecked.append(
            f"whether agents are independent and observations matter in {model.label}: it draws"
            " random numbers in a way that mlagents does not."
        )
    elif (
        dry_run.shown
        and dry_run.responsiveness is None
        and max(model.sizes.branches, default=0) > 1
    ):
        sheet.unchecked.append(
            f"whether observations matter in {model.label}: it chooses without probabilities."
        )
    found += dry_run_rules.check_dry_run(model, dry_run)
    return dry_run


def _provenance(target: _Target, dry_run: DryRun, real: Arrays | None, sheet: _Sheet) -> Tracing:
    model = target.model
    tracing = trace_model(model, target.checkpoints, target.checkpoint_given, dry_run.ran, real)
    if tracing.obstacle:
        sheet.unchecked.append(f"whether {model.label} is the trained policy: {tracing.obstacle}.")
    if tracing.checkpoint and tracing.parity and tracing.parity.comparisons:
        sheet.tables.append(parity_table(tracing.checkpoint, tracing.parity))
    return tracing
