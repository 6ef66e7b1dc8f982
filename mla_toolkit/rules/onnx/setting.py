"""A model in the place where it will run: the inference library, the behavior and its flags."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.models import names
from mla_toolkit.models.operators import RUNTIMES
from mla_toolkit.places import Place
from mla_toolkit.rules.onnx.wording import EXPORT_AGAIN, typed
from mla_toolkit.specs import Behavior

if TYPE_CHECKING:
    from mla_toolkit.models.dry_run import DryRun
    from mla_toolkit.models.model import Model

UNSUPPORTED_OPERATOR = Rule(
    "unsupported-operator",
    Severity.ERROR,
    "Unity's inference library does not import an operator of the model.",
    "Barracuda, Sentis and Inference Engine each import a fixed list of ONNX operators, and all of"
    " them import what mlagents exports. The library is the one that --runtime names, or else the"
    " one that goes with the source's Unity package. Where it is unknown, an operator that only"
    " some of them import is a warning.",
)
UNSUPPORTED_OPSET = Rule(
    "unsupported-opset",
    Severity.WARNING,
    "The model's opset is outside what Unity's inference library documents.",
    "mlagents exports opset 9, which Barracuda recommends; Sentis and Inference Engine document 7"
    " to 15. None of them enforces this, but operators change their inputs and their meaning"
    " between opsets.",
)
ENTITY_LAYOUT = Rule(
    "entity-layout",
    Severity.WARNING,
    "A variable-length input is laid out for another inference library.",
    "Before 1.0, mlagents reordered the input of a Buffer Sensor inside the model, to undo the"
    " order in which Barracuda holds a tensor. From 1.0 on it does not, since Sentis keeps the"
    " order. A model of one kind in a library of the other sees its entities scrambled. This"
    " follows from the two exporters, and has not been tried in Unity.",
)
BEHAVIOR_MISMATCH = Rule(
    "model-behavior-mismatch",
    Severity.ERROR,
    "The model was trained for other sensors or actions than the behavior has.",
    "Unity feeds sensor i, in order of name, to the input obs_i, and copies the actions as they"
    " come. A difference shows only as a warning in the Inspector, and then the agent fails or"
    " acts on the wrong values. Two sensors of equal shape that changed places cannot be seen:"
    " a model does not keep their names.",
)
UNSQUASHED = Rule(
    "unsquashed-deterministic-output",
    Severity.WARNING,
    "A SAC model's deterministic actions lack the tanh that it was trained with.",
    "SAC acts with tanh(mean + noise), but mlagents exports the bare mean as"
    " deterministic_continuous_actions. Those are not the trained actions, and can lie far"
    " outside [-1, 1]; Unity neither clips nor scales them. Unity uses that output only when"
    " Deterministic Inference is ticked, so this is an error with --deterministic or where the"
    " source shows that flag. `mla-onnx repair` adds the tanh.",
)
NO_DETERMINISTIC_OUTPUT = Rule(
    "missing-deterministic-output",
    Severity.INFO,
    "The model has no outputs for Deterministic Inference.",
    "mlagents exports deterministic actions from 0.28 on. An older model runs, but only by"
    " sampling. It is an error with --deterministic, or where the source shows that Deterministic"
    " Inference is ticked.",
)


def check_runtime(model: Model, runtime: str | None) -> Iterator[Finding]:
    """`runtime` is a key of RUNTIMES, or None where it is unknown."""
    place = Place(model.label)
    judges = [RUNTIMES[runtime]] if runtime else list(RUNTIMES.values())
    lacking: dict[tuple[str, ...], list[str]] = {}
    for operator in sorted(model.operators):
        if titles := tuple(judge.title for judge in judges if operator not in judge.operators):
            lacking.setdefault(titles, []).append(operator)
    for titles, operators in lacking.items():
        certain = len(titles) == len(judges)
        yield UNSUPPORTED_OPERATOR.finding(
            f"The model uses {', '.join(operators)}, which {', '.join(titles)} cannot import.",
            EXPORT_AGAIN if certain else "Name your project's library with --runtime.",
            place,
            severity=None if certain else Severity.WARNING,
        )
    if not any(model.opset in judge.opsets for judge in judges):
        opsets = judges[-1].opsets
        documented = f"{opsets[0]} to {opsets[-1]}" if len(opsets) > 1 else f"{opsets[0]}"
        yield UNSUPPORTED_OPSET.finding(
            f"The model has opset {model.opset}, and {judges[-1].title} documents {documented}."
            " It may fail to import, or compute something else.",
            EXPORT_AGAIN,
            place,
        )


def check_entity_layout(model: Model, runtime: str | None) -> Iterator[Finding]:
    made_for_barracuda = bool(model.barracuda_inputs)
    if runtime and model.entity_inputs and RUNTIMES[runtime].is_barracuda != made_for_barracuda:
        yield ENTITY_LAYOUT.finding(
            f"{', '.join(model.entity_inputs)} is laid out for"
            f" {'Barracuda' if made_for_barracuda else 'Sentis and later'}, so under"
            f" {RUNTIMES[runtime].title} the agent is likely to see its entities scrambled.",
            "Export it again with `mla-onnx export`, giving the Unity project as --project.",
            Place(model.label),
        )


def check_fit(model: Model, behavior: Behavior, misfits: Sequence[str]) -> Iterator[Finding]:
    if misfits:
        yield BEHAVIOR_MISMATCH.finding(
            f"The model does not fit the behavior {behavior.name}: {'; '.join(misfits)}. The agent"
            " will fail at its first decision, or act on the wrong values.",
            "Use the model that was trained on this behavior, or train again. If the agent was"
            " changed by mistake, restore its sensor components and Behavior Parameters > Vector"
            " Observation and Actions.",
            Place(model.label),
            behavior=behavior.name,
        )


def check_deterministic(model: Model, dry_run: DryRun, used: bool) -> Iterator[Finding]:
    """`used` is whether Unity is known to run with Deterministic Inference."""
    place, severity = Place(model.label), Severity.ERROR if used else None
    if model.deterministic_is_unsquashed:
        output = names.DETERMINISTIC_CONTINUOUS
        measured = "".join(
            f" On {lapse.case} inputs {lapse.share:.0%} of them leave [-1, 1], reaching"
            f" {lapse.detail}."
            for lapse in dry_run.out_of_range
            if lapse.output == output
        )
        when = "Deterministic Inference is on, so" if used else "With Deterministic Inference on,"
        yield UNSQUASHED.finding(
            f"{output} lacks the tanh that SAC was trained with.{measured} {when} the agent gets"
            " these instead of the trained actions.",
            f"Add the tanh: mla-onnx repair {typed(model.label)} -o REPAIRED.onnx",
            place,
            severity=severity,
        )
    elif not model.has_deterministic_outputs:
        yield NO_DETERMINISTIC_OUTPUT.finding(
            "The model lacks deterministic outputs, as those of mlagents before 0.28 do, so Unity"
            " cannot run it with Deterministic Inference.",
            "Untick Behavior Parameters > Deterministic Inference, or export the model again from"
            " its checkpoint with `mla-onnx export`."
            if used
            else "`mla-onnx export` adds them, given the checkpoint.",
            place,
            severity=severity,
        )
