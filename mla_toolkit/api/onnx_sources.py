"""Which of a source's behaviors a model or checkpoint is meant for."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mla_toolkit.errors import ToolkitError
from mla_toolkit.sources import Source
from mla_toolkit.specs import Behavior

if TYPE_CHECKING:
    from mla_toolkit.unity.project.agent import Agent

Misfits = Callable[[Behavior], Sequence[str]]


def choose_in_source(source: Source, wanted: str | None, likely: str, misfits: Misfits) -> Behavior:
    """In a project, one name can have another spec in each scene, and any of them will do."""
    chosen = choose_behavior(source.behaviors, source.label, wanted, likely, misfits)
    variants = (agent.behavior for agent in _agents(source) if agent.name == chosen.name)
    return next((each for each in (chosen, *variants) if not misfits(each)), chosen)


def assigned_behavior(source: Source, model: str, misfits: Misfits) -> Behavior | None:
    """Of a project's agents that have this very file as their Model, the one that fares worst."""
    holders = [
        agent.behavior
        for agent in _agents(source)
        if agent.model and agent.model.path and agent.model.path.resolve() == Path(model).resolve()
    ]
    return max(
        holders, key=lambda each: (bool(misfits(each)), each.deterministic_inference), default=None
    )


def _agents(source: Source) -> "list[Agent]":
    stages = source.project.stages if source.project else ()
    return [agent for stage in stages if not stage.is_part for agent in stage.agents]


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
    listed = ", ".join(behaviors) or "none"
    if wanted is not None and wanted not in behaviors:
        raise ToolkitError(f"There is no behavior {wanted} in {label}.", f"It has: {listed}.")
    if (name := wanted or likely) in behaviors:
        return behaviors[name]
    if len(behaviors) == 1:
        return next(iter(behaviors.values()))
    # An incomplete spec fits anything, which is no evidence.
    fitting = [each for each in behaviors.values() if not (each.incomplete or misfits(each))]
    if len(fitting) == 1:
        return fitting[0]
    reason = f"{len(fitting)} of them fit" if fitting else "none is known to fit"
    raise ToolkitError(
        f"No behavior in {label} is called {likely}, and {reason}. It has: {listed}.",
        "Name the one to use with --behavior.",
    )
