"""One agent as a scene or prefab sets it up."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from mla_toolkit.places import Place
from mla_toolkit.specs import Behavior, BehaviorSpec
from mla_toolkit.unity.project.code_effects import CodeEffects
from mla_toolkit.unity.project.objects import Object
from mla_toolkit.unity.project.sensors import Sensor
from mla_toolkit.unity.scripts.codebase import Class


class BehaviorType(IntEnum):
    DEFAULT = 0
    HEURISTIC_ONLY = 1
    INFERENCE_ONLY = 2

    @property
    def label(self) -> str:
        return self.name.replace("_", " ").title()


@dataclass(frozen=True)
class ModelSlot:
    guid: str
    path: Path | None  # None where no .meta file has the GUID


@dataclass(frozen=True)
class Actions:
    continuous: int
    branches: tuple[int, ...]
    place: Place  # of the branches
    continuous_place: Place


@dataclass(frozen=True, eq=False)
class Agent:
    owner: str  # the GameObject
    name: str  # of the behavior
    team: int
    behavior_type: BehaviorType
    active: bool  # when the scene starts
    sensors: tuple[Sensor, ...]  # those of known shape, in Unity's order
    vector_size: int
    actions: Actions  # those of Behavior Parameters, which are the script's to read
    unknown_observations: tuple[str, ...]
    unknown_actions: tuple[str, ...]
    model: ModelSlot | None
    deterministic: bool
    parameters: Object  # the Behavior Parameters
    component: Object | None  # the Agent
    script_name: str | None  # None for the package's plain Agent, and where there is no Agent
    script: Class | None  # None where its C# is not at hand
    max_step: int
    has_requester: bool
    recorder: Object | None  # one that is recording
    effects: CodeEffects
    may_have_more_components: bool  # its prefab or one of its scripts could not be read

    @property
    def spec(self) -> BehaviorSpec:
        observations = tuple(sensor.spec for sensor in self.sensors)
        return BehaviorSpec(observations, self.actions.continuous, self.actions.branches)

    @property
    def behavior(self) -> Behavior:
        return Behavior(
            self.name,
            self.spec,
            trainable=self.trains,
            deterministic_inference=self.deterministic,
            unknown_observations=self.unknown_observations,
            unknown_actions=self.unknown_actions,
            owner=self.owner,
            place=self.place,
            actions_place=self.actions.place,
        )

    @property
    def trains(self) -> bool:
        return self.active and self.behavior_type is BehaviorType.DEFAULT

    @property
    def place(self) -> Place:
        return self.parameters.place("m_BehaviorName")

    @property
    def vector_place(self) -> Place:
        return self.parameters.place(*brain_field("VectorObservationSize"))

    def saved_value(self, path: str) -> str | None:
        """What the scene or prefab saves for a field of the agent's script."""
        value = self.component.value(path) if self.component else None
        return value.text if value else None


def brain_field(name: str) -> tuple[str, str]:
    """A field of the brain parameters, as it is spelled now and as older packages saved it."""
    return f"m_BrainParameters.{name}", f"m_BrainParameters.{name[0].lower()}{name[1:]}"
