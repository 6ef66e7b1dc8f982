"""Settings of an agent that scripts change at run time, so that the saved values may not hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mla_toolkit.unity.scripts.codebase import AGENT, Class, Codebase
from mla_toolkit.unity.scripts.source import ScriptFile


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
    own_sources = own.sources if own else []
    nearby = [source for path in sorted(in_scene) if (source := codebase.source(path))]

    def is_agent(source: ScriptFile) -> bool:
        cls = codebase.class_in(source.file.path)
        return cls is not None and cls.foundation == AGENT

    def changer(pattern: str) -> str | None:
        for source in (*own_sources, *nearby):
            if source.has(pattern) and (source in own_sources or not is_agent(source)):
                return source.file.path.name
        return None

    return CodeEffects(
        sensors=changer(_SENSORS),
        actions=changer(_ACTIONS),
        name=changer(_assigned("BehaviorName") + r"|SetModel\s*\("),
        behavior_type=changer(_assigned("BehaviorType")),
        model=changer(_assigned("Model") + r"|SetModel\s*\("),
        team=changer(_assigned("TeamId")),
    )
