"""Finding one's way around an ONNX graph."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_NOT_COMPUTED = frozenset({"Constant", "Identity", "Multinomial", "Bernoulli"})


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    for entry in node.attribute:
        if entry.name == name:
            return helper.get_attribute_value(entry)
    return default


def nested_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """`graph`, and the bodies of its loops and branches."""
    waiting = [graph]
    while waiting:
        yield (current := waiting.pop())
        for node in current.node:
            for entry in node.attribute:
                waiting += [entry.g] if entry.HasField("g") else entry.graphs


def copy_of(proto: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    return copy


def rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    """Rename a tensor in every node. The graph's own inputs and outputs keep their names."""
    for node in graph.node:
        for tensors in (node.input, node.output):
            tensors[:] = [new if name == old else name for name in tensors]


class Graph:
    """A read-only index of the tensors and nodes of a graph."""

    def __init__(self, proto: onnx.GraphProto) -> None:
        self.proto = proto
        self._producers = {name: node for node in proto.node for name in node.output if name}
        self._consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in proto.node:
            for name in node.input:
                self._consumers[name].append(node)

    @cached_property
    def stored(self) -> dict[str, np.ndarray]:
        """Initializers and the values of Constant nodes."""
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.proto.initializer}
        for node in self.proto.node:
            if node.op_type == "Constant" and node.attribute and node.output:
                value = helper.get_attribute_value(node.attribute[0])
                is_tensor = isinstance(value, onnx.TensorProto)
                values[node.output[0]] = (
                    numpy_helper.to_array(value) if is_tensor else np.asarray(value)
                )
        return values

    def origin(self, name: str) -> str:
        """The tensor that `name` is a copy of."""
        for _ in self._producers:  # bounded, since a damaged graph may have a cycle
            node = self._producers.get(name)
            if node is None or node.op_type != "Identity" or not node.input:
                break
            name = node.input[0]
        return name

    def value(self, name: str) -> np.ndarray | None:
        return self.stored.get(self.origin(name))

    def producer(self, name: str, operator: str) -> onnx.NodeProto | None:
        """The node that computes `name`, if it is of this kind."""
        node = self._producers.get(self.origin(name))
        return node if node is not None and node.op_type == operator and node.input else None

    def consumers(self, name: str, *operators: str) -> list[onnx.NodeProto]:
        return [node for node in self._consumers.get(name, ()) if node.op_type in operators]

    def recipe(self, name: str) -> tuple[object, ...] | None:
        """How `name` is computed. Two tensors with one recipe are always equal.

        None for what is stored, copied or drawn at random.
        """
        node = self._producers.get(name)
        if node is None or node.op_type in _NOT_COMPUTED or node.op_type.startswith("Random"):
            return None
        settings = sorted(entry.SerializeToString() for entry in node.attribute)
        return node.op_type, tuple(node.input), tuple(settings), list(node.output).index(name)

    def ancestors(self, names: Iterable[str]) -> list[str]:
        """`names` and every tensor that they are computed from, depth first from the left."""
        seen: dict[str, None] = {}
        waiting = list(names)[::-1]
        while waiting:
            name = waiting.pop()
            if name not in seen:
                seen[name] = None
                if name in self._producers:
                    waiting += list(self._producers[name].input)[::-1]
        return list(seen)

    def nodes_behind(self, name: str, operator: str) -> list[onnx.NodeProto]:
        nodes = (self._producers.get(ancestor) for ancestor in self.ancestors([name]))
        return [node for node in nodes if node is not None and node.op_type == operator]
