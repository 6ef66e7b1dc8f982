"""The layout in which models for Barracuda take variable-length observations.

Before 1.0, mlagents put a Transpose and a Reshape in front of each such input, to undo how
Barracuda orders a tensor's axes. Outside Barracuda those two scramble the entities.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mla_toolkit.models.graph import copy_of, rename
from mla_toolkit.models.model import Model


def as_barracuda_gives(entities: np.ndarray) -> np.ndarray:
    """The input from which such a model recovers `entities`."""
    agents, most, size = entities.shape
    return np.ascontiguousarray(entities.reshape(agents, size, most).transpose(0, 2, 1))


def for_sentis(model: Model) -> onnx.ModelProto:
    proto = copy_of(model.proto)
    graph = proto.graph
    for name in model.barracuda_inputs:
        # mlagents turned the input twice: for the attention mask, and for the embedding.
        turned = {turn.output[0] for turn in model.graph.consumers(name, "Transpose")}
        reshapes = [node for each in turned for node in model.graph.consumers(each, "Reshape")]
        _remove_nodes(graph, turned | {node.output[0] for node in reshapes})
        for reshape in reshapes:
            rename(graph, reshape.output[0], name)
        used = {tensor for node in graph.node for tensor in node.input}
        _remove_nodes(graph, {shape for node in reshapes for shape in node.input[1:]} - used)
    return proto


def _remove_nodes(graph: onnx.GraphProto, results: set[str]) -> None:
    for node in [node for node in graph.node if node.output[0] in results]:
        graph.node.remove(node)


def for_barracuda(model: Model) -> onnx.ModelProto:
    proto = copy_of(model.proto)
    first = []
    for name in model.entity_inputs:
        turned, shape, entities = (f"{name}_{part}" for part in ("turned", "shape", "entities"))
        rename(proto.graph, name, entities)
        sizes = np.array([-1, *model.inputs[name].row_shape], np.int64)
        first += [
            helper.make_node("Transpose", [name], [turned], perm=[0, 2, 1]),
            helper.make_node("Constant", [], [shape], value=numpy_helper.from_array(sizes)),
            helper.make_node("Reshape", [turned, shape], [entities]),
        ]
    for node in reversed(first):
        proto.graph.node.insert(0, node)
    return proto
