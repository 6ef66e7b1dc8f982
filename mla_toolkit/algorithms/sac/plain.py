"""Gradients by torch's autograd, for every kind of network and device."""

import numpy as np
import torch
from torch import Tensor

from mla_toolkit.algorithms.sac.objective import Objective
from mla_toolkit.learning.batch import Batch
from mla_toolkit.learning.weights import Group, Weights
from mla_toolkit.upstream.quick_layers import keep_freed_memory


class PlainGradients:
    def __init__(self, objective: Objective, weights: Weights) -> None:
        self._objective = objective
        self._weights = weights
        self._device = weights.actor.values.device
        keep_freed_memory()

    def compute(self, batch: Batch[np.ndarray], noise: np.ndarray) -> list[float]:
        """Leave the gradient in the weights' buffer, and return the losses."""
        weights = self._weights
        self._objective.networks.share_normalization()
        losses = self._objective(batch.map(self._tensor), self._tensor(noise))
        _differentiate(losses.policy, [weights.actor])
        _differentiate(losses.besides_policy, [weights.critics, weights.coefficients])
        return torch.stack(losses).tolist()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)


def _differentiate(loss: Tensor, groups: list[Group]) -> None:
    if not loss.requires_grad:  # an agent with nothing to choose
        return
    parameters = [parameter for group in groups for parameter in group.parameters]
    slots = [slot for group in groups for slot in group.gradients]
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    for slot, gradient in zip(slots, gradients, strict=True):
        if gradient is not None:
            slot.copy_(gradient)
