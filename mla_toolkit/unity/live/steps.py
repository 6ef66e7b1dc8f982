"""Agent infos as arrays. Unlike stock's decoding, it lets NaN through and reads any image order."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlagents_envs.base_env import DecisionSteps, TerminalSteps
from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto

from mla_toolkit.specs import BehaviorSpec, split_team
from mla_toolkit.unity.advice import SAME_SENSORS_HELP
from mla_toolkit.unity.live.player_errors import MalformedStep
from mla_toolkit.unity.live.sensor_reader import Images, Misfit, SensorReader
from mla_toolkit.upstream.environment import Steps

_MOST_VALUES = 100_000_000
_NUMBERS = operator.attrgetter("id", "group_id", "reward", "group_reward")
_FLOAT, _INTEGER = np.dtype(np.float32), np.dtype(np.int32)


class StepReader:
    """Decodes the messages of one behavior."""

    def __init__(self, name: str, spec: BehaviorSpec, package_version: str, images: Images) -> None:
        self.name = name
        self.behavior, _ = split_team(name)
        self.spec = spec
        for sensor in spec.observations:
            if min(sensor.shape, default=-1) < 0 or math.prod(sensor.shape) > _MOST_VALUES:
                raise MalformedStep(
                    f"The sensor {sensor.name} of {name} declares the shape {list(sensor.shape)}.",
                    f"A sensor has from 0 to {_MOST_VALUES:,} values: check its ObservationSpec.",
                )
        self.sensors = [SensorReader(s, package_version, images) for s in spec.observations]
        self._mask_length = sum(spec.branches)
        edges = [0, *itertools.accumulate(spec.branches)]
        self._branches = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._no_terminals = self._terminals([], observations=True)

    def read(self, infos: Sequence[AgentInfoProto], observations: bool = True) -> Steps:
        """Raises MalformedStep if an observation does not fit, unless they are left out."""
        deciding: list[AgentInfoProto] = []
        ending: list[AgentInfoProto] = []
        for info in infos:
            (ending if info.done else deciding).append(info)
        masks = self._masks(deciding)
        decisions = DecisionSteps(action_mask=masks, **self._shared_fields(deciding, observations))
        return decisions, self._terminals(ending, observations) if ending else self._no_terminals

    def _read_one(self, info: AgentInfoProto, index: int) -> np.ndarray | list[float]:
        reader = self.sensors[index]
        try:
            return reader.read(info.observations[index])
        except Misfit as misfit:
            if fault := misfit.fault:
                problem = f"Sensor {reader.sensor.name} of {self.name} {fault.problem}"
                raise MalformedStep(problem, fault.help) from misfit
            what = f"{misfit} in sensor {reader.sensor.name} (obs_{index})"
            raise self._malformed(info, what) from misfit

    def _masks(self, infos: Sequence[AgentInfoProto]) -> list[np.ndarray] | None:
        """True where blocked. As in stock, a mask of the wrong length blocks nothing."""
        if not (self._branches and infos):
            return None
        blocked = np.zeros((len(infos), self._mask_length), dtype=bool)
        for row, info in enumerate(infos):
            if len(info.action_mask) == self._mask_length:
                blocked[row] = info.action_mask[:]
        return [blocked[:, branch] for branch in self._branches]

    def _terminals(self, infos: Sequence[AgentInfoProto], observations: bool) -> TerminalSteps:
        interrupted = np.array([info.max_step_reached for info in infos], dtype=bool)
        return TerminalSteps(interrupted=interrupted, **self._shared_fields(infos, observations))

    def _observations(self, infos: Sequence[AgentInfoProto]) -> list[np.ndarray]:
        agents, batches = [info.observations[:] for info in infos], []
        for info, sent in zip(infos, agents, strict=True):
            if len(sent) != len(self.sensors):
                raise self._malformed(info, f"{len(sent)} sensors, not {len(self.sensors)}")
        for index, reader in enumerate(self.sensors):
            batch = reader.read_all([sent[index] for sent in agents]) if agents else None
            if batch is None:
                batch = reader.stack([self._read_one(info, index) for info in infos])
            batches.append(batch)
        return batches

    def _shared_fields(self, infos: Sequence[AgentInfoProto], observations: bool) -> dict[str, Any]:
        ids, groups, own, shared = zip(*map(_NUMBERS, infos), strict=True) if infos else [()] * 4
        count = len(ids)
        return {
            "obs": self._observations(infos) if observations else [],
            "reward": np.fromiter(own, _FLOAT, count),
            "agent_id": np.fromiter(ids, _INTEGER, count),
            "group_id": list(groups),
            "group_reward": np.fromiter(shared, _FLOAT, count),
        }

    def _malformed(self, info: AgentInfoProto, what: str) -> MalformedStep:
        return MalformedStep(f"Agent {info.id} of {self.name} sent {what}.", SAME_SENSORS_HELP)
