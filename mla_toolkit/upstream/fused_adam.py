"""Adam's kernel itself. Torch's public wrapper around it takes longer than a small step."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

BETAS, EPSILON = (0.9, 0.999), 1e-8  # torch's defaults, which stock uses
HAS_FUSED_ADAM = torch.__version__ >= "2.4" and hasattr(torch, "_fused_adam_")
_OPTIONS: dict[str, Any] = {"beta1": BETAS[0], "beta2": BETAS[1], "eps": EPSILON}
_OPTIONS |= {"weight_decay": 0.0, "amsgrad": False, "maximize": False}


def adam_step(tensors: Sequence[list[Tensor]], all_steps: Tensor, learning_rate: float) -> None:
    """`tensors` are the six lists that torch's `adam` takes. The last has views of `all_steps`."""
    if HAS_FUSED_ADAM and (all_steps.is_cpu or all_steps.is_cuda):
        all_steps.add_(1)
        torch._fused_adam_(*tensors, lr=learning_rate, **_OPTIONS)
    else:
        adam(*tensors, lr=learning_rate, **_OPTIONS)  # type: ignore[arg-type]
