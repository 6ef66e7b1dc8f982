"""Gradients from a graph that onnxruntime runs, for dense networks on the CPU."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mlagents.trainers.torch_entities.encoders import Normalizer, VectorInput
from mlagents.trainers.torch_entities.layers import LinearEncoder
from mlagents.trainers.torch_entities.networks import NetworkBody

from mla_toolkit.algorithms.sac.networks import Networks, normalizers
from mla_toolkit.algorithms.sac.objective import Encoded, Objective
from mla_toolkit.autodiff.functions import as_matrix, differentiate
from mla_toolkit.autodiff.graph import Graph
from mla_toolkit.autodiff.program import Program
from mla_toolkit.autodiff.symbol import Symbol
from mla_toolkit.learning.batch import Batch
from mla_toolkit.learning.weights import Group, Weights
from mla_toolkit.upstream.network_parts import hidden_layers

_NORMALIZED_RANGE = (-5.0, 5.0)  # stock's
LARGE_LAYER = 1 << 15  # rows times units; below it, the cost of each call outweighs the arithmetic


def obstacle(networks: Networks) -> str | None:
    """Why these networks cannot take the tuned path, if they cannot."""
    body = networks.actor.network_body
    device = networks.log_coefficients.continuous.device
    if device.type != "cpu":
        return f"the device is {device.type}"
    if body.use_lstm:
        return "the network has memory"
    if not all(isinstance(processor, VectorInput) for processor in body.processors):
        return "it has image or variable-length observations"
    if not isinstance(hidden_layers(body), LinearEncoder):
        return "the network is conditioned on a goal"
    return None


class TunedGradients:
    def __init__(self, objective: Objective, weights: Weights, blank: Batch[np.ndarray]) -> None:
        """`blank` has the shapes of every batch to come, and becomes the graph's input."""
        activations = len(blank.done) * objective.networks.actor.network_body.h_size
        is_large = activations >= LARGE_LAYER
        threads = torch.get_num_threads() if is_large else 1
        # With several threads, torch's and onnxruntime's would take turns at waking up.
        graph = Graph(torch_swish=is_large and threads == 1)
        self._inputs = blank.step_arrays()
        self._noise = np.zeros_like(blank.continuous)

        def read(source: np.ndarray | torch.Tensor) -> Any:
            return Symbol.reading(graph, source)

        def encode(_: NetworkBody, observations: Sequence[Any]) -> Encoded:
            # Every network has the actor's statistics, so the graph normalizes once for all.
            sensors = zip(
                observations, normalizers(objective.networks.actor.network_body), strict=True
            )
            return Encoded(torch.cat([_normalized(*sensor) for sensor in sensors], dim=1))

        losses: Any = replace(objective, encode=encode, read=read)(
            blank.map(read), read(self._noise)
        )
        self._losses = np.zeros(len(losses), np.float32)
        outputs = _gradient_outputs(losses.policy, [weights.actor])
        outputs += _gradient_outputs(losses.besides_policy, [weights.critics, weights.coefficients])
        outputs += [(loss.name, self._losses[index, ...]) for index, loss in enumerate(losses)]
        self._program = Program(graph, outputs, threads)

    def compute(self, batch: Batch[np.ndarray], noise: np.ndarray) -> list[float]:
        """Leave the gradient in the weights' buffer, and return the losses."""
        for bound, array in zip(self._inputs, batch.step_arrays(), strict=True):
            bound[...] = array
        self._noise[...] = noise
        self._program.run()
        return self._losses.tolist()


def _normalized(sensor: Symbol, normalizer: Normalizer | None) -> Any:
    if normalizer is None:
        return sensor
    mean, squares, count = (
        Symbol.reading(sensor.graph, statistic)
        for statistic in (
            normalizer.running_mean,
            normalizer.running_variance,
            normalizer.normalization_steps,
        )
    )
    return ((sensor - mean) / (squares / count.float()).sqrt()).clamp(*_NORMALIZED_RANGE)


def _gradient_outputs(loss: Symbol, groups: list[Group]) -> list[tuple[str, np.ndarray]]:
    wanted = [
        Symbol.reading(loss.graph, as_matrix(p)) for group in groups for p in group.parameters
    ]
    slots = [as_matrix(slot).numpy() for group in groups for slot in group.gradients]
    gradients = zip(differentiate(loss, wanted), slots, strict=True)
    # Last layers first, the order in which backpropagation finishes them.
    return [(gradient.name, slot) for gradient, slot in gradients if gradient is not None][::-1]
