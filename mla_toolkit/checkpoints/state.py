"""The state that a checkpoint holds: copying it, and telling whether it is sound."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch

State = dict[str, Any]  # module name -> that module's state dict

OUR_PREFIX = "mla_toolkit:"  # of modules that stock does not save
LARGEST_WEIGHT = 1e6  # trained ones are near 1
LARGEST_SUSPECT_WEIGHT = 100.0  # where updates or actions are failing too


def snapshot(modules: Mapping[str, Any]) -> State:
    """Copy every module's state to the CPU, sharing nothing with the live tensors."""
    return {name: _copied(module.state_dict()) for name, module in modules.items()}


def first_non_finite(value: Any, path: str = "") -> str | None:
    """The path of the first entry that holds a NaN or an infinity."""
    if isinstance(value, torch.Tensor):
        return None if bool(value.isfinite().all()) else path
    if isinstance(value, float):
        return None if math.isfinite(value) else path
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            if found := first_non_finite(item, f"{path}/{key}" if path else str(key)):
                return found
    return None


def first_diverged_layer(state: State, limit: float) -> str | None:
    """Such weights are still finite, but no update will be, and no later one brings them back."""
    for name, module in state.items():
        for key, value in module.items():
            if key.endswith((".weight", ".bias")) and (value.abs() > limit).any():
                return f"{name}/{key}"
    return None


def _copied(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        # A view would be saved with the whole buffer behind it.
        return value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if isinstance(value, dict):
        copied = copy.copy(value)  # with the list of modules that torch hangs on a state dict
        copied.update((key, _copied(item)) for key, item in value.items())
        return copied
    if isinstance(value, list | tuple):
        return type(value)(map(_copied, value))
    return value
