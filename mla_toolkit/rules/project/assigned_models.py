"""The models that are assigned in Behavior Parameters."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mla_toolkit.errors import ToolkitError
from mla_toolkit.findings import Finding, Report, Rule, Severity
from mla_toolkit.rules.project.files import DANGLING_REFERENCE
from mla_toolkit.unity.project.agent import Agent, BehaviorType
from mla_toolkit.unity.project.project import Selection
from mla_toolkit.unity.text_file import shown

if TYPE_CHECKING:
    from mla_toolkit.models.model import Model

INFERENCE_WITHOUT_MODEL = Rule(
    "inference-without-model",
    Severity.ERROR,
    "An agent is Inference Only and has no model.",
    'Unity throws "Can\'t use Behavior Type InferenceOnly without a model" when the agent is'
    " enabled. It is a warning in a scene that the config does not train while it trains another,"
    " and where a script assigns models.",
)
STALE_MODEL = Rule(
    "stale-model",
    Severity.WARNING,
    "The assigned model does not fit the agent's sensors or actions.",
    "The agent was changed after the model was trained. Training ignores the model of a Default"
    " agent, but Play without a trainer fails or acts on the wrong values. It is an error for an"
    " Inference Only agent in a scene that the config trains, which does run the model.",
)
UNSQUASHED_INFERENCE = Rule(
    "unsquashed-inference",
    Severity.WARNING,
    "Deterministic Inference is on, with a SAC model whose deterministic actions skip the tanh.",
    "mlagents exports the mean of SAC's Gaussian as its deterministic action, without the tanh that"
    " every action in training went through. The agent gets values that it never trained with,"
    " some beyond -1 and 1. `mla-onnx repair` adds the tanh.",
)


def check_models(selection: Selection) -> Report:
    findings: list[Finding] = []
    models: dict[Path, Model | str] = {}
    for stage in selection.stages:
        # Scenes for watching a model must not fail the check of the scene that trains it.
        matters = stage in selection.training or not selection.training
        for agent in stage.agents:
            wanted = matters or agent.name in selection.names
            if not (wanted and agent.active) or agent.behavior_type is BehaviorType.HEURISTIC_ONLY:
                continue
            path = agent.model.path if agent.model else None
            if path is None or not path.is_file():
                findings += _no_model(agent, matters)
                continue
            if path not in models:
                models[path] = _read(path)
            if not isinstance(model := models[path], str):
                findings += _misuse(agent, model, path, matters)
    unchecked = (
        f"Whether {path.name} fits. {m}" for path, m in models.items() if isinstance(m, str)
    )
    return Report(tuple(findings), unchecked=tuple(unchecked))


def _read(path: Path) -> Model | str:
    """The model, or why it cannot be read."""
    from mla_toolkit.models.reading import read_model  # onnx is slow to import

    try:
        return read_model(shown(path))
    except ToolkitError as error:
        return error.message


def _no_model(agent: Agent, matters: bool) -> Iterator[Finding]:
    place, slot = agent.parameters.place("m_Model"), agent.model
    missing = slot and (slot.path.name if slot.path else f"guid {slot.guid}")
    if agent.behavior_type is BehaviorType.INFERENCE_ONLY:
        lacks = f"its model is missing ({missing})" if missing else "has no model"
        unless = f", unless {agent.effects.model} assigns one first" if agent.effects.model else ""
        yield INFERENCE_WITHOUT_MODEL.finding(
            f"'{agent.owner}' is Inference Only and {lacks}. Unity throws an exception when it is"
            f" enabled{unless}.",
            "Assign Behavior Parameters > Model, or set Behavior Type to Default.",
            place if missing else agent.parameters.place("m_BehaviorType"),
            behavior=agent.name,
            severity=None if matters and not unless else Severity.WARNING,
        )
    elif missing:
        yield DANGLING_REFERENCE.finding(
            f"The model of '{agent.owner}' is missing ({missing}). Training does not need it.",
            "Restore the model and its .meta file, or set Behavior Parameters > Model again.",
            place,
            behavior=agent.name,
            severity=Severity.INFO,
        )


def _misuse(agent: Agent, model: Model, path: Path, matters: bool) -> Iterator[Finding]:
    from mla_toolkit.models.fit import misfits

    runs_it = agent.behavior_type is BehaviorType.INFERENCE_ONLY
    flag = agent.parameters.place("m_DeterministicInference")
    if problems := misfits(model, agent.behavior):
        outcome = "" if runs_it else "Training ignores it, but without a trainer "
        yield STALE_MODEL.finding(
            f"{path.name} does not fit '{agent.owner}': {'; '.join(problems)}. {outcome}Unity fails"
            " at the first decision or acts on the wrong values.",
            "Set Behavior Parameters > Model to a model that was trained with these sensors and"
            " actions" + ("." if runs_it else ", or to None."),
            agent.parameters.place("m_Model"),
            behavior=agent.name,
            severity=Severity.ERROR if runs_it and matters else None,
        )
    if agent.deterministic and not model.has_deterministic_outputs:
        yield STALE_MODEL.finding(
            f"'{agent.owner}' has Deterministic Inference on, and {path.name} was exported without"
            " deterministic outputs, so Unity cannot run it.",
            "Untick Behavior Parameters > Deterministic Inference, or export the model again with"
            " `mla-onnx export`.",
            flag,
            behavior=agent.name,
        )
    elif agent.deterministic and model.deterministic_is_unsquashed:
        yield UNSQUASHED_INFERENCE.finding(
            f"'{agent.owner}' has Deterministic Inference on, and {path.name} is a SAC model whose"
            " deterministic output lacks the tanh. The agent gets actions that it never trained"
            " with, which can lie outside -1 to 1.",
            f'Run `mla-onnx repair "{shown(path)}"` and assign the result, or untick Behavior'
            " Parameters > Deterministic Inference.",
            flag,
            behavior=agent.name,
        )
