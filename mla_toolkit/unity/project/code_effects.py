"""Settings of an agent that scripts change at run time, so that the saved values may not hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mla_toolkit.unity.scripts.codebase import AGENT, Class, Codebase


def _assigned(*members: str) -> str:
    return rf"\.\s*(?:{'|'.join(members)})\s*(?:\[[^\]]*\]\s*)?[-+*]?=(?!=)"


_SENSOR_SIZES = _assigned(
    "VectorObservationSize",
    "NumStackedVectorObservations",
    "RaysPerDirection",
    "DetectableTags",
    "ObservationSize",
    "ObservationStacks",
    "ObservableSize",
    "MaxNumObservables",
)
_SENSORS = _SENSOR_SIZES + r"|AddComponent\s*<[\w.]*SensorComponent\w*>"
_ACTIONS = _assigned("ActionSpec", "BranchSizes", "NumContinuousActions")
_ACTIONS += r"|AddComponent\s*<[\w.]*ActuatorComponent\w*>"


@dataclass(frozen=True)
class CodeEffects:
    """For each setting, the name of a script file that changes it."""

    sensors: str | None = None
    actions: str | None = None
    name: str | None = None
    behavior_type: str | None = None
    model: str | None = None
    team: str | None = None


def code_effects(codebase: Codebase, in_scene: Iterable[Path], own: Class | None) -> CodeEffects:
    """What the agent's own script, and the scripts beside it that are no agents, may change."""
    nearby = set(in_scene)

    def changer(pattern: str) -> str | None:
        for source in codebase.containing(pattern):
            path = source.file.path
            if own and source in own.sources:
                return path.name
            if path in nearby and not (
                (cls := codebase.class_in(path)) and cls.foundation == AGENT
            ):
                return path.name
        return None

    return CodeEffects(
        sensors=changer(_SENSORS),
        actions=changer(_ACTIONS),
        name=changer(_assigned("BehaviorName") + r"|SetModel\s*\("),
        behavior_type=changer(_assigned("BehaviorType")),
        model=changer(_assigned("Model") + r"|SetModel\s*\("),
        team=changer(_assigned("TeamId")),
    )
