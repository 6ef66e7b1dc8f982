"""Which of stock's networks can be traced, and their sensors in a form that can."""

from collections.abc import Sequence

import torch
from mlagents.trainers.torch_entities.encoders import Normalizer, VectorInput
from mlagents.trainers.torch_entities.layers import LinearEncoder
from mlagents.trainers.torch_entities.networks import NetworkBody
from torch import Tensor

from mla_toolkit.autodiff.symbol import read_beside
from mla_toolkit.learning.normalizer import normalizers
from mla_toolkit.upstream.network_parts import hidden_layers

_NORMALIZED_RANGE = (-5.0, 5.0)  # stock's


def obstacle_to_tracing(body: NetworkBody) -> str | None:
    device = next(body.parameters()).device
    if device.type != "cpu":
        return f"the device is {device.type}"
    if body.use_lstm:
        return "the network has memory"
    if not all(isinstance(processor, VectorInput) for processor in body.processors):
        return "it has image or variable-length observations"
    if not isinstance(hidden_layers(body), LinearEncoder):
        return "the network is conditioned on a goal"
    return None


def encode_vectors(body: NetworkBody, observations: Sequence[Tensor]) -> Tensor:
    sensors = zip(observations, normalizers(body), strict=True)
    return torch.cat([_normalized(*sensor) for sensor in sensors], dim=1)


def _normalized(sensor: Tensor, normalizer: Normalizer | None) -> Tensor:
    if normalizer is None:
        return sensor
    mean = read_beside(sensor, normalizer.running_mean)
    squares = read_beside(sensor, normalizer.running_variance)
    count = read_beside(sensor, normalizer.normalization_steps)
    return ((sensor - mean) / (squares / count.float()).sqrt()).clamp(*_NORMALIZED_RANGE)
