"""What a source tells the jobs of mla-onnx: its agents, its models and its library."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mla_toolkit.errors import ToolkitError
from mla_toolkit.models.host import Host, host_of_game
from mla_toolkit.models.pairing import Candidate
from mla_toolkit.sources import Source, SourceRequest
from mla_toolkit.specs import Behavior

if TYPE_CHECKING:
    from mla_toolkit.unity.project.agent import Agent

Misfits = Callable[[Behavior], Sequence[str]]


def host_of(source: Source | None) -> Host:
    return host_of_game(source.package_version if source else None)


def as_flags(request: SourceRequest | None) -> list[object]:
    """The source as the user gave it, for a command that we advise."""
    for kind in ("project", "spec", "mock", "env"):
        if (value := getattr(request, kind, None)) is not None:
            return [f"--{kind}", os.fspath(value)]
    return ["--editor"] if request and request.editor else []


def candidates(source: Source | None, model: Path | None = None) -> list[Candidate]:
    """Every agent that may run, or else the source's behaviors."""
    if source is None:
        return []
    if source.project is None:
        return [Candidate(behavior) for behavior in source.behaviors.values()]
    stages = [stage for stage in source.project.stages if not stage.is_part]
    return [
        Candidate(agent.behavior, agent, _holds(agent, model))
        for stage in stages
        for agent in stage.agents
    ]


def _holds(agent: "Agent", model: Path | None) -> bool:
    assigned = agent.model.path if agent.model else None
    if model is None or assigned is None or assigned.name.lower() != model.name.lower():
        return False
    return assigned.resolve() == model.resolve()


def running_agents(source: Source | None, behavior: str | None) -> "list[Agent]":
    agents = (each.agent for each in candidates(source) if not each.leftover)
    return [agent for agent in agents if agent and behavior in (None, agent.name)]


def project_models(source: Source | None) -> list[Path]:
    return []


def refuse_unknown_behavior(source: Source | None, wanted: str | None) -> None:
    if source is not None:
        _refuse_unknown(source.behaviors, source.label, wanted)


def _refuse_unknown(behaviors: Mapping[str, Behavior], label: str, wanted: str | None) -> None:
    if wanted is not None and wanted not in behaviors:
        listed = ", ".join(behaviors) or "none"
        raise ToolkitError(f"There is no behavior {wanted} in {label}.", f"It has: {listed}.")


def choose_in_source(source: Source, wanted: str | None, likely: str, misfits: Misfits) -> Behavior:
    """In a project, one name can have another spec in each scene, and any of them will do."""
    chosen = choose_behavior(source.behaviors, source.label, wanted, likely, misfits)
    variants = (each.behavior for each in candidates(source) if each.behavior.name == chosen.name)
    return next((each for each in (chosen, *variants) if not misfits(each)), chosen)


def choose_behavior(
    behaviors: Mapping[str, Behavior],
    label: str,
    wanted: str | None,
    likely: str,
    misfits: Misfits,
) -> Behavior:
    """The `wanted` one; else the one with the `likely` name, the only one, or one that fits.

    Files get renamed, so `likely` is only a hint. `label` names the source.
    """
    _refuse_unknown(behaviors, label, wanted)
    if (name := wanted or likely) in behaviors:
        return behaviors[name]
    if len(behaviors) == 1:
        return next(iter(behaviors.values()))
    # An incomplete spec fits anything, which is no evidence.
    fitting = [each for each in behaviors.values() if not (each.incomplete or misfits(each))]
    if len(fitting) == 1:
        return fitting[0]
    reason = f"{len(fitting)} of them fit" if fitting else "none is known to fit"
    listed = ", ".join(behaviors) or "none"
    raise ToolkitError(
        f"No behavior in {label} is called {likely}, and {reason}. It has: {listed}.",
        "Name the one to use with --behavior.",
    )
