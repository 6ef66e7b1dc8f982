"""A stand-in for torch tensors that records what is done to it, and how to differentiate that.

It has just the operations that the objective and stock's dense layers use. Tracing at this level,
and not at torch's own operators, gives one graph on every version of torch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
import torch

from mla_toolkit.autodiff.graph import Graph, Shape

# Gradients stay as small as broadcasting allows, down to a plain number, until a shape is needed.
Operand: TypeAlias = "Symbol | float"
Pullback: TypeAlias = Callable[[Any], Operand]

TORCH_FUNCTIONS: dict[object, Callable[..., Symbol]] = {}


class Symbol:
    def __init__(self, graph: Graph, name: str, shape: Sequence[int]) -> None:
        self.graph = graph
        self.name = name
        self.shape: Shape = tuple(shape)
        # What this was computed from, each with the map from this gradient to that one's.
        self.sources: list[tuple[Symbol, Pullback]] = []
        self.joined_from: Sequence[Symbol] = ()

    @classmethod
    def reading(cls, graph: Graph, source: np.ndarray | torch.Tensor) -> Symbol:
        """A symbol for whatever `source` holds when the graph runs."""
        array = source.detach().numpy() if isinstance(source, torch.Tensor) else source
        return cls(graph, graph.input(array), array.shape)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Symbol:
        return TORCH_FUNCTIONS[function](*args, **(kwargs or {}))

    def emit(self, operator: str, *others: str, shape: Shape | None = None, **attrs: Any) -> Symbol:
        shape = self.shape if shape is None else shape
        name = self.graph.node(operator, (self.name, *others), shape, **attrs)
        return Symbol(self.graph, name, shape)

    def derives(self, source: Operand, pullback: Pullback) -> Symbol:
        if isinstance(source, Symbol):
            self.sources.append((source, pullback))
        return self

    def new_tensor(self, value: Any) -> Symbol:
        return Symbol(self.graph, self.graph.constant(value), np.shape(value))

    def integers(self, *values: int) -> str:
        return self.graph.constant(values, np.int64)

    def filled(self, gradient: Operand) -> Symbol:
        """`gradient`, broadcast to this symbol's shape."""
        if not isinstance(gradient, Symbol):
            return self.new_tensor(np.full(self.shape, gradient))
        if gradient.shape == self.shape:
            return gradient
        return gradient.emit("Expand", self.integers(*self.shape), shape=self.shape)

    def reshaped(self, *shape: int) -> Symbol:
        """Not differentiated: it serves the operations here, and not the objective."""
        return (
            self
            if shape == self.shape
            else self.emit("Reshape", self.integers(*shape), shape=shape)
        )

    def detach(self) -> Symbol:
        return Symbol(self.graph, self.name, self.shape)

    def elementwise(
        self, operator: str, other: Operand, to_self: Pullback, to_other: Pullback
    ) -> Symbol:
        result = self._combine(operator, other)
        for source, pullback in ((self, to_self), (other, to_other)):
            if isinstance(source, Symbol):
                result.derives(source, _unbroadcasting(pullback, result, source))
        return result

    def _combine(self, operator: str, other: Operand) -> Symbol:
        other = other if isinstance(other, Symbol) else self.new_tensor(other)
        shape = np.broadcast_shapes(self.shape, other.shape)
        # onnxruntime walks a column element by element beside a scalar of lower rank.
        left, right = (
            side.reshaped(1, 1) if side.shape in ((), (1,)) and shape[1:] == (1,) else side
            for side in (self, other)
        )
        return left.emit(operator, right.name, shape=shape)

    def __add__(self, other: Operand) -> Symbol:
        return self.elementwise("Add", other, lambda g: g, lambda g: g)

    def __sub__(self, other: Operand) -> Symbol:
        return self.elementwise("Sub", other, lambda g: g, lambda g: -g)

    def __rsub__(self, other: Operand) -> Symbol:
        return self.new_tensor(other) - self

    def __mul__(self, other: Operand) -> Symbol:
        if not isinstance(other, Symbol) and other == 1.0:
            return self
        return self.elementwise("Mul", other, lambda g: g * other, lambda g: g * self)

    def __truediv__(self, other: Symbol) -> Symbol:
        return self.elementwise(
            "Div", other, lambda g: g / other, lambda g: -g * self / (other * other)
        )

    def __rtruediv__(self, other: Operand) -> Symbol:
        return self.new_tensor(other) / self

    def __neg__(self) -> Symbol:
        return self.emit("Neg").derives(self, lambda g: -g)

    __radd__ = __add__
    __rmul__ = __mul__

    def __getitem__(self, index: tuple[slice, slice]) -> Symbol:
        """Every row of a range of columns."""
        start, stop, _ = index[1].indices(self.shape[-1])
        if stop - start == self.shape[-1]:
            return self
        bounds = (self.integers(start), self.integers(stop), self.integers(-1))
        result = self.emit("Slice", *bounds, shape=(*self.shape[:-1], stop - start))
        pads = self.integers(0, start, 0, self.shape[-1] - stop)
        return result.derives(self, lambda g: result.filled(g).emit("Pad", pads, shape=self.shape))

    def exp(self) -> Symbol:
        result = self.emit("Exp")
        return result.derives(self, lambda g: g * result)

    def log(self) -> Symbol:
        return self.emit("Log").derives(self, lambda g: g / self)

    def sqrt(self) -> Symbol:
        result = self.emit("Sqrt")
        return result.derives(self, lambda g: 0.5 * g / result)

    def abs(self) -> Symbol:
        return self.emit("Abs").derives(self, lambda g: g * self.emit("Sign"))

    def tanh(self) -> Symbol:
        result = self.emit("Tanh")
        return result.derives(self, lambda g: g * (1.0 - result * result))

    def clamp(self, min: Any, max: Any = math.inf) -> Symbol:
        result = self.emit("Clip", self.graph.constant(min), self.graph.constant(max))
        return result.derives(self, lambda g: g * result.eq(self).float())

    def eq(self, other: Symbol) -> Symbol:
        return self._combine("Equal", other)

    def sum(self, dim: int | None = None, keepdim: bool = False) -> Symbol:
        """Over everything, or over one axis, which is kept."""
        if dim is None:
            result = self.emit("ReduceSum", keepdims=0, shape=())
        elif not keepdim:
            raise NotImplementedError("sums keep their axis")
        elif self.shape[dim] == 1:
            return self
        else:
            shape = tuple(1 if axis == dim else size for axis, size in enumerate(self.shape))
            result = self.emit("ReduceSum", self.integers(dim), keepdims=1, shape=shape)
        return result.derives(self, lambda g: g)

    def mean(self) -> Symbol:
        share = 1.0 / math.prod(self.shape)
        return self.emit("ReduceMean", keepdims=0, shape=()).derives(self, lambda g: g * share)

    def float(self) -> Symbol:
        return self.emit("Cast", to=onnx.TensorProto.FLOAT)


def _unbroadcasting(pullback: Pullback, result: Symbol, source: Symbol) -> Pullback:
    """Add to `pullback` the sum over the axes along which `source` was broadcast."""
    if source.shape == result.shape:
        return pullback

    def summed(gradient: Operand) -> Symbol:
        reduced = result.filled(pullback(gradient))
        if math.prod(source.shape) == 1:
            return reduced.sum()
        for axis, size in enumerate(source.shape):
            if size == 1:
                reduced = reduced.sum(dim=axis, keepdim=True)
        return reduced

    return summed
