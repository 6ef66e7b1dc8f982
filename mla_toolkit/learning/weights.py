"""All trained weights in one buffer, so that checking and stepping them takes one call each."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

BETAS, EPSILON = (0.9, 0.999), 1e-8  # torch's defaults, which stock uses
_ADAM_OPTIONS: dict[str, Any] = {"beta1": BETAS[0], "beta2": BETAS[1], "eps": EPSILON}
_ADAM_OPTIONS |= {"weight_decay": 0.0, "amsgrad": False, "maximize": False}
_ALIGNMENT = 16  # floats: each tensor starts on a cache line
_HAS_FUSED_ADAM = torch.__version__ >= "2.4" and hasattr(torch, "_fused_adam_")


def _padded_size(parameters: Iterable[Tensor]) -> int:
    return sum(math.ceil(parameter.numel() / _ALIGNMENT) * _ALIGNMENT for parameter in parameters)


def _views(flat: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    chunks = flat.split([_padded_size([parameter]) for parameter in parameters])
    return [c[: p.numel()].view(p.shape) for c, p in zip(chunks, parameters, strict=True)]


def gather(parameters: Sequence[nn.Parameter], flat: Tensor | None = None) -> Tensor:
    """Move parameters into one buffer, of which they become views."""
    if flat is None:
        flat = torch.zeros(_padded_size(parameters), device=parameters[0].device)
    for parameter, view in zip(parameters, _views(flat, parameters), strict=True):
        parameter.data = view.copy_(parameter.data)
    return flat


def _is_trained(parameter: Tensor) -> bool:
    return parameter.requires_grad and parameter.numel() > 0


class Group:
    """The weights of one of stock's Adam optimizers, whose saved state it reads and writes."""

    def __init__(self, listed: list[nn.Parameter], buffers: Tensor, steps: Tensor) -> None:
        self._listed = len(listed)
        self._indices = [index for index, p in enumerate(listed) if _is_trained(p)]
        self.parameters = [listed[index] for index in self._indices]
        self.values, self.gradient, self.first_moment, self.second_moment = buffers
        self.steps = steps
        self.learning_rate = 0.0
        gather(self.parameters, self.values)
        self.gradients = _views(self.gradient, self.parameters)

    def values_of(self, parameters: Sequence[nn.Parameter]) -> Tensor:
        """The stretch of the buffer that holds `parameters`, which must be the last ones listed."""
        return self.values[len(self.values) - _padded_size(parameters) :]

    def _moments(self) -> dict[int, dict[str, Tensor]]:
        first = _views(self.first_moment, self.parameters)
        second = _views(self.second_moment, self.parameters)
        return {
            index: {"exp_avg": mean, "exp_avg_sq": square}
            for index, mean, square in zip(self._indices, first, second, strict=True)
        }

    def state_dict(self) -> dict[str, Any]:
        state = {
            index: {"step": self.steps.cpu().clone(), **{k: v.clone() for k, v in moments.items()}}
            for index, moments in self._moments().items()
            if self.steps > 0
        }
        settings = {"lr": self.learning_rate, "betas": BETAS, "eps": EPSILON, "weight_decay": 0}
        settings |= {"amsgrad": False, "maximize": False, "foreach": None, "capturable": False}
        settings |= {"differentiable": False, "fused": None, "params": list(range(self._listed))}
        return {"state": state, "param_groups": [settings]}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        listed = sum(len(group["params"]) for group in saved["param_groups"])
        pairs = [
            (moment, saved["state"][index][name])
            for index, moments in self._moments().items()
            for name, moment in moments.items()
            if index in saved["state"]
        ]
        if listed != self._listed or any(ours.shape != theirs.shape for ours, theirs in pairs):
            raise ValueError("the saved Adam state belongs to other networks")
        self.first_moment.zero_()
        self.second_moment.zero_()
        for ours, theirs in pairs:
            ours.copy_(theirs)
        self.steps.fill_(max((float(s["step"]) for s in saved["state"].values()), default=0.0))


class Weights:
    """The actor's, the critics' and the entropy coefficients' weights, and Adam over them."""

    def __init__(self, *listed: list[nn.Parameter]) -> None:
        sizes = [_padded_size(filter(_is_trained, parameters)) for parameters in listed]
        buffers = torch.zeros(4, sum(sizes), device=listed[0][0].device)
        self._gradient = buffers[1]
        self._steps = torch.zeros(len(listed), device=buffers.device)
        shares = zip(listed, buffers.split(sizes, 1), self._steps, strict=True)
        self.groups = [Group(*share) for share in shares]
        self.actor, self.critics, self.coefficients = self.groups
        stepped = [group for group in self.groups if group.parameters]
        self._adam_tensors = (
            [group.values for group in stepped],
            [group.gradient for group in stepped],
            [group.first_moment for group in stepped],
            [group.second_moment for group in stepped],
            list[Tensor](),
            [group.steps for group in stepped],
        )
        self._fused = _HAS_FUSED_ADAM and (buffers.is_cpu or buffers.is_cuda)

    def gradient_is_finite(self) -> bool:
        """Adam squares the gradient, so the square has to be finite too."""
        return math.isfinite(torch.dot(self._gradient, self._gradient).item())

    def clip_gradient(self, max_norm: float) -> None:
        for group in (self.actor, self.critics):
            norm = group.gradient.norm().item()
            if norm > max_norm:
                group.gradient.mul_(max_norm / norm)

    def step(self, learning_rate: float) -> None:
        for group in self.groups:
            group.learning_rate = learning_rate
        if self._fused:  # the kernel itself: torch's wrapper takes longer than a small step
            self._steps.add_(1)
            torch._fused_adam_(*self._adam_tensors, lr=learning_rate, **_ADAM_OPTIONS)
        else:
            adam(*self._adam_tensors, lr=learning_rate, **_ADAM_OPTIONS)
