"""The tensor behind a view, which torch keeps under a private name."""

from torch import Tensor


def base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base
