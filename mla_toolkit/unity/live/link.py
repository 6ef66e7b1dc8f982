"""The trainer's side of the conversation with a player, and what to say when it breaks off."""

import time
from collections.abc import Callable

from google.protobuf.message import DecodeError
from mlagents_envs.communicator import Communicator
from mlagents_envs.communicator_objects.unity_input_pb2 import UnityInputProto
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_output_pb2 import UnityOutputProto

from mla_toolkit.unity.advice import NO_DECISIONS_HELP
from mla_toolkit.unity.live.build import Build
from mla_toolkit.unity.live.listener import GOODBYE, OK, Listener
from mla_toolkit.unity.live.player_errors import (
    MalformedStep,
    PlayerDied,
    PlayerQuit,
    PlayerSilent,
)

_GLANCE = 0.2  # seconds between looks at the process; also how soon Windows sees Ctrl-C
_SECONDS_TO_QUIT = 5.0


class Link(Communicator):
    """A player at the other end of some transport."""

    player = "The player"  # how messages name it
    port: int | None = None
    package_version = ""
    largest_message = 0  # in bytes

    def log_tail(self) -> str:
        return ""

    def log_text(self) -> str:
        return ""


class GrpcLink(Link):
    """A link to the build that `launch` starts or, without one, to the Editor."""

    def __init__(self, port: int, timeout: float, launch: Callable[[], Build] | None) -> None:
        self.port = port
        self._timeout = timeout
        self._launch = launch
        self._build: Build | None = None
        self._greeted = False
        self._responsive = False
        self._closed = False
        self._steps = 0
        self._decided = False
        self._listener = Listener(port)
        self.player = "The Editor"

    def initialize(self, inputs: UnityInputProto, poll_callback: object = None) -> UnityOutputProto:
        if self._launch:
            self._build = self._launch()
            self.player = f"The build {self._build.name}"
        hello = self._receive()
        self._greeted = True
        self.package_version = hello.rl_initialization_output.package_version
        if not hello.rl_initialization_output.communication_version:
            raise MalformedStep(
                f"{self.player} called without the ML-Agents handshake.",
                "It may still be in an earlier session: stop it and start it again.",
            )
        self._send(inputs)
        self._receive()
        return hello

    def exchange(self, inputs: UnityInputProto, poll_callback: object = None) -> UnityOutputProto:
        self._send(inputs)
        output = self._receive()
        self._steps += 1
        self._decided = self._decided or any(
            not info.done for infos in output.rl_output.agentInfos.values() for info in infos.value
        )
        return output

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            self._listener.close(UnityMessageProto(header={"status": GOODBYE}).SerializeToString())
        finally:
            if self._build:
                self._build.stop(_SECONDS_TO_QUIT if self._responsive else 0)

    def log_tail(self) -> str:
        return self._build.log_tail() if self._build else ""

    def log_text(self) -> str:
        return self._build.log_text() if self._build else ""

    def _send(self, inputs: UnityInputProto) -> None:
        message = UnityMessageProto(unity_input=inputs)
        message.header.status = OK
        self._listener.reply(message.SerializeToString())

    def _receive(self) -> UnityOutputProto:
        data = self._wait()
        self._responsive = True
        self.largest_message = max(self.largest_message, len(data))
        try:
            message = UnityMessageProto.FromString(data)
        except (DecodeError, UnicodeDecodeError) as error:
            raise MalformedStep(
                f"What arrived on port {self.port} is not an ML-Agents message.",
                "Another program may be calling this port. Choose another with --base-port.",
            ) from error
        if message.header.status != OK:
            raise PlayerQuit(
                f"{self.player} quit {self._moment()}.{self.log_tail()}",
                "Keep it running: look for Application.Quit, or for a Demonstration Recorder with"
                " Num Steps To Record."
                if self._build
                else "Leave Play mode on until the command has finished.",
            )
        return message.unity_output

    def _wait(self) -> bytes:
        deadline = time.monotonic() + self._timeout
        while (data := self._listener.receive(_GLANCE)) is None:
            if self._build and (ending := self._build.ending()):
                raise PlayerDied(
                    f"{self.player} died {self._moment()}, with {ending}.{self.log_tail()}",
                    "Start it by hand to see why. On a machine with no display, add --no-graphics.",
                )
            if time.monotonic() > deadline:
                self._responsive = False
                what, advice = self._diagnose_silence()
                raise PlayerSilent(f"{self.player} {what}{self.log_tail()}", advice)
        return data

    def _moment(self) -> str:
        return f"at step {self._steps}" if self._greeted else "before it connected"

    def _diagnose_silence(self) -> tuple[str, str]:
        waited = f"{self._timeout:g} s"
        if not self._greeted:
            advice = (
                "Check that its first scene has an agent and waits for no click."
                if self._build
                else "Press Play after starting this command, in a scene with an agent."
            )
            return (
                f"did not connect to port {self.port} within {waited}.",
                f"{advice} If it only starts slowly, raise --timeout-wait.",
            )
        if not self._decided:
            return f"connected, but no agent asked for a decision in {waited}.", NO_DECISIONS_HELP
        return (
            f"stopped responding at step {self._steps}: nothing came for {waited}. It hangs, is"
            " paused, or its agents no longer ask for decisions.",
            "Look for an endless loop, for Time.timeScale = 0 and for agents that were disabled."
            " If a step can take this long, raise --timeout-wait.",
        )
