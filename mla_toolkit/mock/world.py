"""What all agents of a mock share: randomness, and Unity's end of the side channels."""

import logging
import uuid
from collections.abc import Callable

import numpy as np
from mlagents_envs.side_channel import (
    DefaultTrainingAnalyticsSideChannel,
    IncomingMessage,
    OutgoingMessage,
    SideChannel,
)
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager
from mlagents_envs.side_channel.stats_side_channel import StatsAggregationMethod, StatsSideChannel

logger = logging.getLogger(__name__)

_Samplers = EnvironmentParametersChannel.SamplerTypes


def seeded(seed: int, stream: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed % 2**32, stream])


class World:
    def __init__(self, seed: int) -> None:
        self.rng = seeded(seed)
        self.time_scale = 1.0
        self._parameters: dict[str, Callable[[], float]] = {}
        self._stats = _Channel(StatsSideChannel().channel_id)
        self._channels = SideChannelManager(
            [
                self._stats,
                _Channel(EngineConfigurationChannel().channel_id, self._configure_engine),
                _Channel(EnvironmentParametersChannel().channel_id, self._set_parameter),
                _Channel(DefaultTrainingAnalyticsSideChannel.CHANNEL_ID),
            ]
        )

    def parameter(self, name: str, default: float) -> float:
        """An environment parameter. A sampler draws anew on each call, as in Unity."""
        return self._parameters[name]() if name in self._parameters else default

    def record(self, stat: str, value: float) -> None:
        """Send a value to TensorBoard, as Unity's StatsRecorder does."""
        message = OutgoingMessage()
        message.write_string(stat)
        message.write_float32(value)
        message.write_int32(StatsAggregationMethod.AVERAGE.value)
        self._stats.queue_message_to_send(message)

    def record_parameters(self) -> None:
        """Report every parameter back, so that a curriculum can be watched arriving."""
        for name, draw in self._parameters.items():
            self.record(f"Mock/{name}", draw())

    def receive(self, data: bytes) -> None:
        self._channels.process_side_channel_message(data)

    def outgoing(self) -> bytes:
        return bytes(self._channels.generate_side_channel_messages())

    def _configure_engine(self, message: IncomingMessage) -> None:
        if message.read_int32() == EngineConfigurationChannel.ConfigurationType.TIME_SCALE:
            self.time_scale = max(message.read_float32(), 1.0)
            logger.info("Time scale: %g", self.time_scale)

    def _set_parameter(self, message: IncomingMessage) -> None:
        name = message.read_string()
        if message.read_int32() == EnvironmentParametersChannel.EnvironmentDataTypes.SAMPLER:
            self._parameters[name] = _read_sampler(message)
            logger.info("Environment parameter %s: a sampler", name)
        else:
            value = message.read_float32()
            self._parameters[name] = lambda: value
            logger.info("Environment parameter %s: %g", name, value)


class _Channel(SideChannel):
    def __init__(
        self, channel_id: uuid.UUID, read: Callable[[IncomingMessage], None] | None = None
    ) -> None:
        super().__init__(channel_id)
        self._read = read

    def on_message_received(self, msg: IncomingMessage) -> None:
        if self._read:
            self._read(msg)


def _read_sampler(message: IncomingMessage) -> Callable[[], float]:
    rng = seeded(message.read_int32())
    kind = message.read_int32()
    if kind == _Samplers.MULTIRANGEUNIFORM:
        lows, highs = np.reshape(message.read_float32_list(), (-1, 2)).T
        widths = np.abs(highs - lows)
        shares = widths / widths.sum() if widths.any() else None
        return lambda: float(rng.choice(lows + (highs - lows) * rng.random(), p=shares))
    first, second = message.read_float32(), message.read_float32()
    if kind == _Samplers.GAUSSIAN:
        return lambda: first + second * rng.standard_normal()
    return lambda: first + (second - first) * rng.random()
