"""A live environment: stock's `UnityEnvironment`, on loopback and with errors that explain."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace

from mlagents_envs import base_env
from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto
from mlagents_envs.exception import UnityEnvironmentException
from mlagents_envs.side_channel import IncomingMessage, SideChannel
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

from mla_toolkit.config.package_versions import CHANNELS_LAST, declares_channels_last
from mla_toolkit.errors import ToolkitError
from mla_toolkit.specs import Behavior, BehaviorSpec, split_team
from mla_toolkit.unity.live.build import Build, find_executable
from mla_toolkit.unity.live.link import GrpcLink, Link
from mla_toolkit.unity.live.listener import BUILD_PORT, EDITOR_PORT
from mla_toolkit.unity.live.steps import StepReader
from mla_toolkit.upstream.environment import OpenEnvironment, Steps
from mla_toolkit.upstream.specs import from_mlagents

TRAINING_TIME_SCALE = 20.0  # the default of mlagents-learn


class Connection(OpenEnvironment):
    """Non-finite values reach the caller, who can then say where they came from.

    With `upright_images`, images are (C, H, W) as a model gets them inside Unity, whatever order
    the package sends. Otherwise they are as stock would hand them to a trainer.
    """

    def __init__(
        self,
        link: Link,
        seed: int = 0,
        side_channels: Sequence[SideChannel] | None = None,
        num_areas: int = 1,
        upright_images: bool = False,
    ) -> None:
        self.link = link
        self._upright_images = upright_images
        self._readers: dict[str, StepReader] = {}
        self._grouped: set[str] = set()
        offered = [EngineConfigurationChannel(), _UnwantedStats(), *(side_channels or ())]
        channels = {channel.channel_id: channel for channel in offered}  # the caller's win
        self._engine = channels[offered[0].channel_id]
        seed = (seed + 2**31) % 2**32 - 2**31  # the protocol has 32 bits for it
        try:
            super().__init__(link, seed, list(channels.values()), num_areas)
        except ToolkitError:
            raise
        except (UnityEnvironmentException, ValueError) as error:
            raise ToolkitError(
                f"{link.player} has Unity package {link.package_version}, whose protocol this"
                f" mlagents-envs does not speak: {str(error).splitlines()[0]}",
                "Install the mlagents release that goes with that package.",
            ) from error

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def package_version(self) -> str:
        """The version of com.unity.ml-agents, from the handshake."""
        return self.link.package_version

    def set_time_scale(self, time_scale: float) -> None:
        """From the next step on. Frame rates are set as in training, so that the scale holds."""
        self._engine.set_configuration_parameters(
            time_scale=time_scale, target_frame_rate=-1, capture_frame_rate=60
        )

    def behaviors(self) -> dict[str, Behavior]:
        """The behaviors, teams and groups seen so far. More may appear at any step."""
        found: dict[str, Behavior] = {}
        for qualified, reader in self._readers.items():
            name, team = split_team(qualified)
            known = found.get(name) or Behavior(name, reader.spec, teams=(), grouped=False)
            found[name] = replace(
                known,
                teams=tuple(sorted({*(known.teams or ()), team})),
                grouped=known.grouped or qualified in self._grouped,
            )
        return found

    def read_steps(
        self, name: str, infos: Sequence[AgentInfoProto], spec: base_env.BehaviorSpec
    ) -> Steps:
        if name not in self._readers:
            self._readers[name] = StepReader(
                name, self._spec_as_sent(spec, infos[0]), self.package_version, self._upright_images
            )
        steps = self.decode(self._readers[name], infos)
        if any(steps[0].group_id):
            self._grouped.add(name)
        return steps

    def decode(self, reader: StepReader, infos: Sequence[AgentInfoProto]) -> Steps:
        return reader.read(infos)

    def _spec_as_sent(self, spec: base_env.BehaviorSpec, info: AgentInfoProto) -> BehaviorSpec:
        ours = from_mlagents(spec)
        sensors = []
        for sensor, sent in zip(ours.observations, info.observations, strict=True):
            if len(sensor.shape) == 3:
                sensor = replace(sensor, compressed=bool(sent.compression_type))
                if declares_channels_last(self.package_version):
                    sensor = replace(sensor, properties=CHANNELS_LAST)
            sensors.append(sensor)
        return replace(ours, observations=tuple(sensors))


class _UnwantedStats(StatsSideChannel):
    """Any game may send stats, and stock logs a warning for each that nobody listens to."""

    def on_message_received(self, msg: IncomingMessage) -> None:
        pass


def open_link(
    build: str | os.PathLike[str] | None = None,
    port: int | None = None,
    no_graphics: bool = False,
    timeout: float = 60,
    arguments: Sequence[str] = (),
    log_file: str | os.PathLike[str] | None = None,
) -> Link:
    """Start listening. The build, if there is one, is launched by the `Connection` on this link."""
    if build is None:
        return GrpcLink(EDITOR_PORT if port is None else port, timeout, None)
    port = BUILD_PORT if port is None else port
    executable = find_executable(os.fspath(build))
    launch = functools.partial(Build, executable, port, no_graphics, arguments, log_file)
    return GrpcLink(port, timeout, launch)


def connect(
    build: str | os.PathLike[str] | None = None,
    port: int | None = None,
    *,
    seed: int = 0,
    no_graphics: bool = False,
    timeout: float = 60,
    arguments: Sequence[str] = (),
    log_file: str | os.PathLike[str] | None = None,
    side_channels: Sequence[SideChannel] | None = None,
    num_areas: int = 1,
    upright_images: bool = False,
) -> Connection:
    """Launch `build` or, without one, wait for Play in the Editor."""
    link = open_link(build, port, no_graphics, timeout, arguments, log_file)
    return Connection(link, seed, side_channels, num_areas, upright_images)
