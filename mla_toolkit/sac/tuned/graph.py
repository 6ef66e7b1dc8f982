"""An ONNX graph under construction, whose inputs are arrays that stay where they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

_OPSET, _IR_VERSION = 13, 7


class Graph:
    """Values are named by strings. Asking for the same computation twice gives the same name."""

    def __init__(self) -> None:
        self._nodes: dict[str, onnx.NodeProto] = {}
        self._inputs: dict[str, np.ndarray] = {}
        self._constants: dict[str, np.ndarray] = {}
        self._names: dict[object, str] = {}

    def _name(self, key: object) -> str:
        return self._names.setdefault(key, f"v{len(self._names)}")

    def input(self, array: np.ndarray) -> str:
        """A value that every run reads afresh from `array`."""
        name = self._name(("input", array.ctypes.data, array.shape))
        self._inputs[name] = array
        return name

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        array = np.asarray(value, dtype)
        name = self._name(("constant", array.dtype.str, array.shape, array.tobytes()))
        self._constants[name] = array
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._name((operator, inputs, repr(sorted(attributes.items()))))
        if name not in self._nodes:
            self._nodes[name] = helper.make_node(operator, inputs, [name], **attributes)
        return name

    def compile(self, outputs: Sequence[tuple[str, np.ndarray]], threads: int) -> "Program":
        """Each run of the result writes the named values into the arrays beside them."""
        targets: dict[str, np.ndarray] = {}
        for index, (name, array) in enumerate(outputs):
            if name in targets or name not in self._nodes:  # each output needs a node of its own
                copy = f"copy{index}"
                self._nodes[copy] = helper.make_node("Identity", [name], [copy])
                name = copy
            targets[name] = array
        needed = set(targets)
        for name, node in reversed(self._nodes.items()):
            if name in needed:
                needed.update(node.input)
        inputs = {name: array for name, array in self._inputs.items() if name in needed}
        graph = helper.make_graph(
            [node for name, node in self._nodes.items() if name in needed],
            "sac_update",
            [_declare(*item) for item in inputs.items()],
            [_declare(*item) for item in targets.items()],
            [
                numpy_helper.from_array(a, name)
                for name, a in self._constants.items()
                if name in needed
            ],
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return Program(model.SerializeToString(), inputs, targets, threads)


def _declare(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


class Program:
    """A session bound to its arrays, so that a run copies nothing in or out."""

    def __init__(
        self,
        model: bytes,
        inputs: dict[str, np.ndarray],
        outputs: dict[str, np.ndarray],
        threads: int,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Between updates Unity needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._binding = self._session.io_binding()
        self._arrays = (inputs, outputs)  # the binding holds bare addresses
        for bind, arrays in (
            (self._binding.bind_input, inputs),
            (self._binding.bind_output, outputs),
        ):
            for name, array in arrays.items():
                if not array.flags.c_contiguous:
                    raise ValueError("only contiguous arrays can be bound")
                bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)
