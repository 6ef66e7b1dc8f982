"""Unity's messages, parsed no further than a step needs.

Protobuf makes an object of each observation, and copies a whole map when it is first read. These
classes are mlagents' own, except that observations stay bytes and the map of agents is a list.
"""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from mlagents_envs.communicator_objects import unity_message_pb2
from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto
from mlagents_envs.communicator_objects.observation_pb2 import ObservationProto
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_rl_output_pb2 import UnityRLOutputProto

Observation: TypeAlias = "ObservationProto | bytes"


def parse_message(data: bytes) -> UnityMessageProto:
    """One that has specs is parsed in full, since stock reads those."""
    message = _lean_class().FromString(data)
    if message.unity_output.HasField("rl_initialization_output"):
        return UnityMessageProto.FromString(data)
    return message


def agent_infos(output: UnityRLOutputProto) -> dict[str, Sequence[AgentInfoProto]]:
    """By behavior, from a message of either kind."""
    if isinstance(output, UnityRLOutputProto):
        return {name: listed.value[:] for name, listed in output.agentInfos.items()}
    return {entry.key: entry.value.value[:] for entry in output.agentInfos}


def parsed(observation: Observation) -> ObservationProto:
    """Raises DecodeError."""
    if isinstance(observation, bytes):
        return ObservationProto.FromString(observation)
    return observation


def serialized(observations: Sequence[Observation]) -> Sequence[bytes]:
    """They are all of one kind."""
    listed: Any = observations
    return listed if isinstance(listed[0], bytes) else [o.SerializeToString() for o in listed]


@functools.cache
def _lean_class() -> Any:
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(file: Any) -> None:
        if file.name not in added:
            added.add(file.name)
            for dependency in file.dependencies:
                add(dependency)
            pool.AddSerializedFile(_lean_file(file.serialized_pb))

    add(unity_message_pb2.DESCRIPTOR)
    descriptor = pool.FindMessageTypeByName(UnityMessageProto.DESCRIPTOR.full_name)
    if hasattr(message_factory, "GetMessageClass"):  # from protobuf 4.22
        return message_factory.GetMessageClass(descriptor)
    return message_factory.MessageFactory(pool).GetPrototype(descriptor)


def _lean_file(original: bytes) -> bytes:
    file = descriptor_pb2.FileDescriptorProto.FromString(original)
    for message in file.message_type:
        if message.name == "AgentInfoProto":
            field = next(each for each in message.field if each.name == "observations")
            field.type = field.TYPE_BYTES
            field.ClearField("type_name")
        elif message.name == "UnityRLOutputProto":
            for nested in message.nested_type:
                nested.ClearField("options")  # which marked the entries as a map's
    return file.SerializeToString()
