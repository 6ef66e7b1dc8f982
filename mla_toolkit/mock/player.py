"""Unity's Academy and communicator: it answers each of the trainer's messages with the next."""

import itertools
from dataclasses import dataclass

from mlagents_envs.communicator_objects.command_pb2 import RESET
from mlagents_envs.communicator_objects.unity_input_pb2 import UnityInputProto
from mlagents_envs.communicator_objects.unity_output_pb2 import UnityOutputProto

from mla_toolkit.mock.cast import AgentInfo, Cast
from mla_toolkit.mock.faults import Breakdown, Injector
from mla_toolkit.mock.scene import Scene
from mla_toolkit.mock.sensors import SensorWriter
from mla_toolkit.mock.world import World, seeded

COMMUNICATION_VERSION = "1.5.0"


def write_hello(scene: Scene, output: UnityOutputProto) -> None:
    hello = output.rl_initialization_output
    hello.name = "AcademySingleton"
    hello.communication_version = COMMUNICATION_VERSION
    hello.package_version = scene.package_version
    for capability in hello.capabilities.DESCRIPTOR.fields:
        setattr(hello.capabilities, capability.name, True)


@dataclass
class _Part:
    """One behavior, with what it takes to send it."""

    cast: Cast
    writers: list[SensorWriter]
    injector: Injector
    queued: list[AgentInfo]
    silent: bool = False


class MockPlayer:
    def __init__(self, scene: Scene, welcome: UnityInputProto) -> None:
        """`welcome` is the trainer's answer to the hello."""
        settings = welcome.rl_initialization_input
        self._world = World(settings.seed)
        ids = itertools.count(0), itertools.count(1)
        # Faults draw from their own stream, so that injecting one leaves the episodes as they were.
        fault_rng = seeded(settings.seed, stream=1)
        self._parts = [
            _Part(
                Cast(role, self._world, max(settings.num_areas, 1), *ids),
                [SensorWriter(s, scene.package_version) for s in role.behavior.spec.observations],
                Injector(role.options.faults, role.behavior.spec.branches, fault_rng),
                queued=[],
            )
            for role in scene.roles
        ]
        self._registered: list[str] = []
        self._clock = 0  # fixed steps since the start
        self._academy_step = 0  # and since the last reset
        self.messages = 0

    def answer(self, inputs: UnityInputProto, output: UnityOutputProto) -> None:
        """Play until some agent has something to send, and write that to `output`."""
        request = inputs.rl_input
        self._world.receive(request.side_channel)
        self._break_down_if_due()
        if request.command == RESET or not self.messages:
            self._academy_step = 0
            for part in self._parts:
                part.cast.begin()
        else:
            for part in self._parts:
                part.queued += part.cast.act(request.agent_actions)
        while not self._fixed_step():
            pass
        for part in self._parts:
            self._send_queued(part, output)
        for name in self._registered:
            output.rl_output.agentInfos.get_or_create(name)
        output.rl_output.side_channel = self._world.outgoing()
        self.messages += 1

    def _break_down_if_due(self) -> None:
        for part in self._parts:
            kind = part.injector.breakdown(self.messages)
            if kind == "silent":
                part.silent = True
            elif kind:
                raise Breakdown(kind, self.messages)
        if all(part.silent for part in self._parts):
            raise Breakdown("silent", self.messages)

    def _fixed_step(self) -> bool:
        for part in self._parts:
            options = part.cast.role.options
            present = self._clock >= options.appears_at and not part.silent
            if present and self._academy_step % options.decision_period == 0:
                part.queued += part.cast.request_decisions()
        self._clock += 1
        self._academy_step += 1
        return any(part.queued for part in self._parts)

    def _send_queued(self, part: _Part, output: UnityOutputProto) -> None:
        if not part.queued:
            return
        add = {name: output.rl_output.agentInfos[name].value.add for name in part.cast.names}
        for name in part.cast.names:
            if name not in self._registered:
                self._register(name, part, output)
        for agent, percept, reward, group_reward, done, interrupted in part.queued:
            info = add[agent.name](id=agent.id, reward=reward)
            if done:
                info.done, info.max_step_reached = True, interrupted
            elif len(percept.blocked):
                info.action_mask.extend(map(bool, percept.blocked))
            if agent.group_id:
                info.group_id, info.group_reward = agent.group_id, group_reward
            for writer, values in zip(part.writers, percept.observations, strict=True):
                writer.write(values, info.observations.add())
            part.injector.damage(info, self.messages)
        part.queued.clear()

    def _register(self, name: str, part: _Part, output: UnityOutputProto) -> None:
        spec = part.cast.role.behavior.spec
        parameters = output.rl_initialization_output.brain_parameters.add(
            brain_name=name, is_training=True
        )
        parameters.action_spec.num_continuous_actions = spec.continuous
        parameters.action_spec.num_discrete_actions = len(spec.branches)
        parameters.action_spec.discrete_branch_sizes.extend(spec.branches)
        self._registered.append(name)
