"""Showing a few numbers, the cues, through a sensor of any shape."""

import math
from collections.abc import Callable

import numpy as np

from mla_toolkit.specs import ObservationSpec, SensorKind

Display = Callable[[np.ndarray], np.ndarray]

_NOISE_SHARE = 0.3


def capacity(sensor: ObservationSpec) -> int:
    """How many cues it can show."""
    return sensor.upright.shape[-1] if math.prod(sensor.shape) else 0


def make_display(sensor: ObservationSpec, cues: int, rng: np.random.Generator) -> Display:
    shape = sensor.upright.shape
    if not capacity(sensor):
        return lambda _: np.zeros(shape)
    if sensor.kind is SensorKind.IMAGE:
        return _bands(shape, cues)
    rows = _rows(shape, cues, rng)
    if sensor.kind is not SensorKind.ENTITIES:
        return rows

    def entities(values: np.ndarray) -> np.ndarray:
        shown = rows(values)
        shown[rng.integers(1, shape[0] + 1) :] = 0  # absent entities are rows of zeros
        return shown

    return entities


def _rows(shape: tuple[int, ...], cues: int, rng: np.random.Generator) -> Display:
    """Each row starts with the cues, and goes on with noisy copies of them."""
    columns = np.broadcast_to(np.arange(shape[-1]), shape)
    which = columns % cues
    noise = np.where(columns < cues, 0.0, _NOISE_SHARE)
    signal = 1 - noise
    return lambda values: values[which] * signal + rng.uniform(-1, 1, shape) * noise


def _bands(shape: tuple[int, ...], cues: int) -> Display:
    """An upright band for each cue, as bright as it is high. Odd channels are negatives."""
    channels, _, width = shape
    which = np.arange(width) * cues // width
    sign = np.where(np.arange(channels) % 2, -1.0, 1.0).reshape(channels, 1, 1)
    return lambda values: np.broadcast_to(np.rint((values[which] * sign + 1) * 127.5) / 255, shape)
