"""The checks that the Editor and development builds make, and the exceptions that they log."""

import itertools
import math
from collections.abc import Sequence

from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto

_STEP = "Unity.MLAgents.Academy.EnvironmentStep"


def refuse_rewards(info: AgentInfoProto) -> list[str]:
    """A reward that is not finite throws before it is added."""
    logged = []
    for field, method in (("reward", "AddReward"), ("group_reward", "AddGroupReward")):
        if not math.isfinite(value := getattr(info, field)):
            setattr(info, field, 0.0)
            text = f"ArgumentException: {_word(value)} increment passed to {method}."
            logged.append(_entry(text, f"Unity.MLAgents.Agent.{method}", "OnActionReceived", 30))
    return logged


def exception_on_sending(info: AgentInfoProto, branches: Sequence[int]) -> str | None:
    """Only vectors are checked. The agent's message is then not sent."""
    vectors = (each.float_data.data for each in info.observations if len(each.shape) == 1)
    for value in itertools.chain.from_iterable(vectors):
        if not math.isfinite(value):
            text = f"ArgumentException: {_word(value)} obs passed to AddFloatObs."
            thrower = "Unity.MLAgents.Sensors.VectorSensor.AddFloatObs"
            return _entry(text, thrower, "CollectObservations", 20)
    if branches and len(info.action_mask) == sum(branches):
        edges = itertools.pairwise(itertools.accumulate(branches, initial=0))
        for branch, (start, end) in enumerate(edges):
            if all(info.action_mask[start:end]):
                return _entry(
                    "UnityAgentsException: Invalid Action Masking : All the actions of branch"
                    f" {branch} are masked.",
                    "Unity.MLAgents.Actuators.ActuatorDiscreteActionMask.AssertMask",
                )
    return None


def _word(value: float) -> str:
    return "NaN" if math.isnan(value) else "Inifinity"  # as Unity spells it


def _entry(text: str, thrower: str, own_method: str = "", line: int = 0) -> str:
    frames = [f"{thrower} ()", f"{_STEP} ()"]
    if own_method:
        frames.insert(1, f"MockAgent.{own_method} () [0x00000] in Assets/MockAgent.cs:{line}")
    return "".join([text, *(f"\n  at {frame}" for frame in frames), "\n"])
