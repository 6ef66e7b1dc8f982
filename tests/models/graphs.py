"""Small models in the form that mlagents exports, built without torch so that faults are easy."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Policy:
    """Four observations. Edit `nodes`, `weights`, `inputs` and `outputs`, then `save`."""

    def __init__(self, continuous=2, branches=(3, 2), memory=0, sac=False, squashed_mean=True):
        self.rng = np.random.default_rng(0)
        self.opset = 9
        self.nodes, self.weights, self.outputs = {}, {}, {}
        self.inputs = {"obs_0": (TensorProto.FLOAT, ["batch", 4])}
        self.constant("version_number", [3])
        self.constant("memory_size", [memory])
        self.dense("dense", "obs_0", 4, 8)
        self.node("hidden", "Tanh", "dense")
        if memory:
            self._memory(memory)
        if continuous:
            self._gaussian(continuous, sac, squashed_mean)
        if branches:
            self._branches(branches)

    def node(self, result, operator, *inputs, **attributes):
        self.nodes[result] = helper.make_node(operator, inputs, [result], **attributes)
        return result

    def weight(self, name, value, dtype=np.float32):
        self.weights[name] = np.asarray(value, dtype)
        return name

    def constant(self, name, value):
        self.outputs[self.weight(name, value)] = (TensorProto.FLOAT, list(np.shape(value)))

    def dense(self, name, source, inputs, units):
        matrix = self.weight(f"{name}.weight", self.rng.normal(0, 0.7, (units, inputs)))
        bias = self.weight(f"{name}.bias", self.rng.normal(0, 0.1, units))
        return self.node(name, "Gemm", source, matrix, bias, transB=1)

    def _memory(self, size):
        """It counts decisions, and the count shifts every hidden unit."""
        self.inputs["recurrent_in"] = (TensorProto.FLOAT, ["batch", 1, size])
        self.outputs["recurrent_out"] = (TensorProto.FLOAT, ["batch", 1, size])
        self.node("recurrent_out", "Add", "recurrent_in", self.weight("tick", 0.1))
        self.node("count", "ReduceMean", "recurrent_in", axes=[2], keepdims=0)
        self.node("shifted", "Add", "dense", "count")
        self.node("hidden", "Tanh", "shifted")

    def _gaussian(self, size, sac, squashed_mean):
        sampled, best = "continuous_actions", "deterministic_continuous_actions"
        mean = self.dense("mu" if squashed_mean else best, "hidden", 8, size)
        self.node("noise", "RandomNormalLike", mean)
        self.node("spread", "Mul", "noise", self.weight("sigma", np.full((1, size), 0.5)))
        self.node("sample", "Add", mean, "spread")
        for output, source in ((sampled, "sample"), (best, mean)):
            self.outputs[output] = (TensorProto.FLOAT, ["batch", size])
            if not sac:
                self.node(f"{output}.clip", "Clip", source, min=-3.0, max=3.0)
                self.node(output, "Div", f"{output}.clip", self.weight("three", 3))
            elif output != source:
                self.node(output, "Tanh", source)
        self.constant("continuous_action_output_shape", [size])

    def _branches(self, sizes):
        self.inputs["action_masks"] = (TensorProto.FLOAT, ["batch", sum(sizes)])
        for i, size in enumerate(sizes):
            start = sum(sizes[:i])
            bounds = {"axes": [1], "starts": [start], "ends": [start + size]}
            self.node(f"mask{i}", "Slice", "action_masks", **bounds)
            self.node(f"penalty{i}", "Log", f"mask{i}")
            self.node(
                f"logits{i}", "Add", self.dense(f"branch{i}", "hidden", 8, size), f"penalty{i}"
            )
            self.node(f"p{i}", "Softmax", f"logits{i}", axis=1)
            self.node(f"log{i}", "Log", f"p{i}")
            self.node(f"draw{i}", "Multinomial", f"log{i}", dtype=TensorProto.INT64)
            self.node(f"best{i}", "ArgMax", f"p{i}", axis=1)
        for output, part in (
            ("discrete_actions", "draw"),
            ("deterministic_discrete_actions", "best"),
        ):
            self.node(output, "Concat", *(f"{part}{i}" for i in range(len(sizes))), axis=1)
            self.outputs[output] = (TensorProto.INT64, ["batch", len(sizes)])
        self.constant("discrete_action_output_shape", [sizes])

    def proto(self):
        graph = helper.make_graph(
            list(self.nodes.values()),
            "policy",
            [helper.make_tensor_value_info(name, *kind) for name, kind in self.inputs.items()],
            [helper.make_tensor_value_info(name, *kind) for name, kind in self.outputs.items()],
            [numpy_helper.from_array(value, name) for name, value in self.weights.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=6)

    def save(self, path):
        onnx.save(self.proto(), str(path))
        return path


def version_2(branches=(3, 2), memory=0):
    """The form before mlagents 0.26: one vector input, and log-probabilities as output."""
    policy = Policy(0, branches, memory)
    policy.constant("version_number", [2])
    policy.constant("discrete_action_output_shape", [sum(branches)])
    policy.inputs["vector_observation"] = policy.inputs.pop("obs_0")
    policy.nodes["dense"].input[0] = "vector_observation"
    policy.node("discrete_actions", "Concat", *(f"log{i}" for i in range(len(branches))), axis=1)
    policy.outputs["discrete_actions"] = (TensorProto.FLOAT, ["batch", sum(branches)])
    del policy.outputs["deterministic_discrete_actions"]
    return policy
