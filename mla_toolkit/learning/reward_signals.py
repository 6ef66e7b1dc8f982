"""Our batches through stock's reward signals: curiosity, GAIL and RND."""

from collections.abc import Mapping

import numpy as np
from mlagents.trainers.buffer import AgentBuffer, BufferKey
from mlagents.trainers.torch_entities.components.reward_providers import BaseRewardProvider
from mlagents.trainers.trajectory import ObsUtil

from mla_toolkit.learning.batch import Batch
from mla_toolkit.learning.steps import as_float32

EXTRINSIC = "extrinsic"


class _Field(np.ndarray):
    """An array where stock expects its list of rows."""

    def to_ndarray(self) -> np.ndarray:
        return np.asarray(self)


def agent_buffer(batch: Batch[np.ndarray], rows: np.ndarray | slice = slice(None)) -> AgentBuffer:
    fields = {
        BufferKey.CONTINUOUS_ACTION: batch.continuous,
        BufferKey.DISCRETE_ACTION: batch.discrete,
        BufferKey.DONE: batch.done[:, 0],
        BufferKey.MASKS: np.ones(len(batch.done), np.float32),
    }
    for index, sensor in enumerate(batch.observations):
        fields[ObsUtil.get_name_at(index)] = sensor
        fields[ObsUtil.get_name_at_next(index)] = batch.next_observations[index]
    buffer = AgentBuffer()
    for key, values in fields.items():
        buffer[key] = values[rows].view(_Field)
    return buffer


def real_rows(batch: Batch[np.ndarray]) -> np.ndarray | slice:
    return slice(None) if batch.real is None else batch.real[:, 0] > 0


def rewards(
    signals: Mapping[str, BaseRewardProvider], batch: Batch[np.ndarray]
) -> list[np.ndarray]:
    """From a batch that has the environment's reward, one [rows, 1] for each signal."""
    streams = []
    for name, signal in signals.items():
        if name == EXTRINSIC:
            stream = batch.rewards[0]
        else:
            rows = real_rows(batch)
            stream = np.zeros_like(batch.done)
            stream[rows, 0] = as_float32(signal.evaluate(agent_buffer(batch, rows)))
        streams.append(stream if signal.strength == 1 else stream * np.float32(signal.strength))
    return streams
