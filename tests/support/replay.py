"""Playing the messages that Unity's own C# once sent, over gRPC."""

import contextlib
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from mlagents_envs.communicator_objects.command_pb2 import RESET
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

RECORDINGS = Path(__file__).parent.parent / "unity" / "recordings"
FIRST_STEP = 2  # the handshake takes two messages


def recorded(name):
    """Unity's messages, and the positions of those that answered a reset."""
    data, messages = (RECORDINGS / f"{name}.bin").read_bytes(), []
    while data:
        end = 4 + struct.unpack_from("<I", data)[0]
        messages.append(UnityMessageProto.FromString(data[4:end]))
        data = data[end:]
    commands = [reply.unity_input.rl_input.command for reply in messages[1::2]]
    return messages[::2], [at + 1 for at, command in enumerate(commands) if command == RESET]


@contextlib.contextmanager
def calling(port, host="127.0.0.1"):
    """Yield a function that sends one message, as Unity does, and returns the reply."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    options += [("grpc.initial_reconnect_backoff_ms", 20), ("grpc.max_reconnect_backoff_ms", 100)]
    with grpc.insecure_channel(f"{host}:{port}", options) as channel:
        call = channel.unary_unary(
            "/communicator_objects.UnityToExternalProto/Exchange",
            request_serializer=UnityMessageProto.SerializeToString,
            response_deserializer=UnityMessageProto.FromString,
        )
        yield lambda message: call(message, wait_for_ready=True, timeout=120)


def replay(name, port, after_reset=None):
    """Returns the replies. Each later reset is answered with the messages at the positions
    `after_reset`: by default, those from the last recorded reset on."""
    messages, resets = recorded(name)
    replies, positions = [], iter(range(len(messages)))
    with calling(port) as send:
        while (at := next(positions, None)) is not None:
            replies.append(reply := send(messages[at]))
            if reply.header.status != 200:
                return replies
            request = reply.unity_input.rl_input
            if request.command == RESET and at >= FIRST_STEP:
                positions = iter(after_reset or range(resets[-1], len(messages)))
                continue
            for behavior, infos in messages[at].unity_output.rl_output.agentInfos.items():
                asked = sum(not info.done for info in infos.value)
                assert len(request.agent_actions[behavior].value) == asked, (at, behavior)
        send(UnityMessageProto(header={"status": 400}))
    return replies


@contextlib.contextmanager
def in_background(function, *arguments):
    """What it raises is raised when the block ends."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function, *arguments)
        yield future
        future.result()
