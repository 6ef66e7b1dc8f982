"""A model with its randomness under control, and its distributions in view.

Sampled actions cannot be compared between two runs. So the Gaussian noise becomes an input, and
what each sampler is given becomes an output.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mla_toolkit.models import names
from mla_toolkit.models.graph import attribute, copy_of
from mla_toolkit.models.model import Model
from mla_toolkit.models.runtime import Arrays, RunError, Session, legacy_inputs

NOISE = "mla_toolkit/noise"
# What `Heads.run` returns beside the model's own outputs. Branches lie side by side.
MEAN = "mean"
LOG_SIGMA = "log sigma"
PROBABILITIES = "probabilities"
LOG_PROBABILITIES = "log probabilities"
DRAWS = "draws"  # what the samplers chose, which `discrete_actions` must pass on

LEAST_LOG_PROBABILITY = -60.0  # far below this, float32 probabilities underflow
_OTHER_RANDOM = frozenset({"RandomNormal", "RandomUniform", "RandomUniformLike", "Bernoulli"})


class Heads:
    """`taps` names further tensors of the graph to return."""

    def __init__(self, model: Model, taps: Sequence[str] = ()) -> None:
        self.model = model
        self._samplers = model.graph.nodes_behind(model.discrete_output or "", "Multinomial")
        watched = [*taps]
        if model.gaussian:
            watched += [model.gaussian.mean, model.gaussian.sigma]
        for sampler in self._samplers:
            watched += [*sampler.input[:1], sampler.output[0]]
        self._watched = {name: f"mla_toolkit/{index}" for index, name in enumerate(watched)}
        self._taps = taps
        self._session = Session(model, _instrumented(model.proto, self._watched))

    @property
    def is_repeatable(self) -> bool:
        """Whether the same noise gives the same continuous actions."""
        return not self.model.operators & _OTHER_RANDOM

    def run(self, feed: Mapping[str, np.ndarray]) -> Arrays:
        raw = self._session.run({**feed, **legacy_inputs(self.model, len(feed[NOISE]))})
        seen = {name: raw[alias] for name, alias in self._watched.items()}
        read_by_unity = (
            *self.model.action_outputs,
            *names.DETERMINISTIC.values(),
            names.MEMORY_OUT,
        )
        results = {name: raw[name] for name in read_by_unity if name in raw}
        results |= {name: seen[name] for name in self._taps}
        try:
            with np.errstate(all="ignore"):
                return results | self._continuous(seen) | self._discrete(seen, results)
        except ValueError as error:
            raise RunError(self.model.label, f"its action heads are malformed ({error})") from error

    def _continuous(self, seen: Arrays) -> Arrays:
        if (gaussian := self.model.gaussian) is None:
            return {}
        mean = seen[gaussian.mean]
        return {MEAN: mean, LOG_SIGMA: np.broadcast_to(np.log(seen[gaussian.sigma]), mean.shape)}

    def _discrete(self, seen: Arrays, results: Arrays) -> Arrays:
        if self._samplers:
            draws = np.hstack([seen[sampler.output[0]] for sampler in self._samplers])
            logits = [seen[sampler.input[0]] for sampler in self._samplers]
            return {DRAWS: draws} | distributions(logits)
        if self.model.emits_log_probabilities:
            joined = results[self.model.discrete_output or ""]
            return distributions(split_branches(joined, self.model.sizes.branches))
        return {}


def split_branches(joined: np.ndarray, branches: Sequence[int]) -> list[np.ndarray]:
    return np.split(joined, np.cumsum(branches)[:-1], axis=1) if branches else []


def distributions(logits: Sequence[np.ndarray]) -> Arrays:
    """The probabilities with which samplers choose, given each branch's logits."""
    shifted = [branch.astype(np.float64) - branch.max(axis=1, keepdims=True) for branch in logits]
    logs = np.hstack([row - np.log(np.exp(row).sum(axis=1, keepdims=True)) for row in shifted])
    return {PROBABILITIES: np.exp(logs), LOG_PROBABILITIES: np.maximum(logs, LEAST_LOG_PROBABILITY)}


def _instrumented(proto: onnx.ModelProto, watched: Mapping[str, str]) -> onnx.ModelProto:
    copy = copy_of(proto)
    graph = copy.graph
    del graph.node[:], graph.value_info[:]
    for node in proto.graph.node:
        graph.node.extend(_given_noise(node) if node.op_type == "RandomNormalLike" else [node])
    graph.input.append(helper.make_tensor_value_info(NOISE, onnx.TensorProto.FLOAT, None))
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")  # old exporters declare a batch of 1
    for name, alias in watched.items():
        graph.node.append(helper.make_node("Identity", [name], [alias]))
        graph.output.add(name=alias)
    return copy


def _given_noise(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    result = node.output[0]
    scale, mean, scaled = (f"{NOISE}/{result}/{part}" for part in ("scale", "mean", "scaled"))
    for name, setting, default in ((scale, "scale", 1.0), (mean, "mean", 0.0)):
        value = numpy_helper.from_array(np.array(attribute(node, setting, default), np.float32))
        yield helper.make_node("Constant", [], [name], value=value)
    yield helper.make_node("Mul", [NOISE, scale], [scaled])
    yield helper.make_node("Add", [scaled, mean], [result])
