"""Adam's kernel itself. Torch's public wrapper around it takes longer than a small step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

BETAS, EPSILON = (0.9, 0.999), 1e-8  # torch's defaults, which stock uses
HAS_FUSED_ADAM = torch.__version__ >= "2.4" and hasattr(torch, "_fused_adam_")
_OPTIONS: dict[str, Any] = {"beta1": BETAS[0], "beta2": BETAS[1], "eps": EPSILON}
_OPTIONS |= {"weight_decay": 0.0, "amsgrad": False, "maximize": False}


def quick_cell(number: Tensor) -> Any:
    """`number` as item 0 of something that, on the CPU, is far quicker to read and write."""
    return number[None].numpy().data if number.is_cpu else number[None]


def adam_step(tensors: Sequence[list[Tensor]]) -> Callable[[float], None]:
    """A step at a given learning rate. `tensors` are the six lists that torch's `adam` takes."""
    steps = tensors[-1]
    if not (HAS_FUSED_ADAM and steps and (steps[0].is_cpu or steps[0].is_cuda)):
        return lambda rate: adam(*tensors, lr=rate, **_OPTIONS)  # type: ignore[arg-type]
    counts = [quick_cell(count) for count in steps]

    def step(rate: float) -> None:
        for count in counts:
            count[0] += 1
        torch._fused_adam_(*tensors, lr=rate, **_OPTIONS)

    return step
