"""The mock in this process: the same player and messages as over gRPC, without the socket."""

from collections.abc import Sequence

from mlagents_envs.communicator_objects.unity_input_pb2 import UnityInputProto
from mlagents_envs.communicator_objects.unity_output_pb2 import UnityOutputProto
from mlagents_envs.side_channel import SideChannel

from mla_toolkit.errors import ToolkitError
from mla_toolkit.mock.faults import Breakdown
from mla_toolkit.mock.player import MockPlayer, write_hello
from mla_toolkit.mock.scene import SceneSource, load_scene
from mla_toolkit.unity.advice import NO_DECISIONS_HELP
from mla_toolkit.unity.live.connection import Connection
from mla_toolkit.unity.live.link import Link
from mla_toolkit.unity.live.player_errors import (
    PlayerDied,
    PlayerQuit,
    PlayerSilent,
)


class MockLink(Link):
    player = "The mock"

    def __init__(self, source: SceneSource) -> None:
        self._scene = load_scene(source)
        self.package_version = self._scene.package_version

    def initialize(self, inputs: UnityInputProto, poll_callback: object = None) -> UnityOutputProto:
        self._player = MockPlayer(self._scene, inputs)
        hello = UnityOutputProto()
        write_hello(self._scene, hello)
        return hello

    def exchange(self, inputs: UnityInputProto, poll_callback: object = None) -> UnityOutputProto:
        output = UnityOutputProto()
        try:
            self._player.answer(inputs, output)
        except Breakdown as breakdown:
            raise _as_error(breakdown) from None
        self.largest_message = self.largest_message or output.ByteSize()  # they hardly vary
        return output


def _as_error(breakdown: Breakdown) -> ToolkitError:
    """What the trainer would meet over gRPC. A hang is known at once, so nobody waits it out."""
    if breakdown.kind == "silent":
        return PlayerSilent(
            f"The mock connected, but no agent asked for a decision at step {breakdown.step}.",
            NO_DECISIONS_HELP,
        )
    error, what = {
        "crash": (PlayerDied, "died"),
        "quit": (PlayerQuit, "quit"),
        "hang": (PlayerSilent, "stopped responding"),
    }[breakdown.kind]
    return error(
        f"The mock {what} at step {breakdown.step}.",
        f"Its spec file injects a {breakdown.kind} there: see its `faults`.",
    )


def open_mock(
    source: SceneSource,
    seed: int = 0,
    side_channels: Sequence[SideChannel] | None = None,
    num_areas: int = 1,
    upright_images: bool = False,
) -> Connection:
    """Open a built-in mock, a spec file, a mapping shaped like one, or a `Scene`."""
    return Connection(MockLink(source), seed, side_channels, num_areas, upright_images)
