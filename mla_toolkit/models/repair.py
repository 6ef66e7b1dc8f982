"""Giving a SAC model's deterministic output the tanh that stock's export leaves out."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from mla_toolkit.models import names
from mla_toolkit.models.cases import TYPICAL, Inputs, run_cases
from mla_toolkit.models.dry_run import observe
from mla_toolkit.models.graph import copy_of, rename
from mla_toolkit.models.heads import DRAWS, NOISE, Heads
from mla_toolkit.models.model import Model, VerificationError
from mla_toolkit.models.reading import parse_model

_MORE_IS_WRONG = "More is wrong with this model than the tanh: run `mla-onnx check` on it."
_TOLERANCE = 1e-6  # both sides run the same kernels on the same numbers


@dataclass(frozen=True)
class Repair:
    data: bytes
    outside_share: float  # of the old deterministic actions on typical inputs, beyond [-1, 1]
    largest_change: float


def with_tanh(model: Model) -> onnx.ModelProto:
    """The sampler reads the mean too, so the mean gets a new name and the output a new node."""
    proto, output = copy_of(model.proto), names.DETERMINISTIC_CONTINUOUS
    mean = f"{output}_before_tanh"
    rename(proto.graph, output, mean)
    proto.graph.node.append(helper.make_node("Tanh", [mean], [output], name=f"{output}_tanh"))
    return proto


def repair(model: Model) -> Repair:
    """Add the tanh, and prove that this gives the trained action and changes nothing else."""
    if not observe(model).ran:
        raise VerificationError(f"{model.label} does not run as it should.", _MORE_IS_WRONG)
    data = with_tanh(model).SerializeToString()
    original, mended = Heads(model), Heads(parse_model(data, model.label))
    output = names.DETERMINISTIC_CONTINUOUS
    cases = {case.name: case for case in run_cases(original, Inputs(model))}
    for case in cases.values():
        expected, got = original.run(case.feed), mended.run(case.feed)
        for random in (DRAWS, names.DISCRETE):  # their probabilities are compared instead
            expected.pop(random, None)
        # Training's action without exploration is the old model's sample with no noise.
        quiet = case.feed | {NOISE: np.zeros_like(case.feed[NOISE])}
        expected[output] = original.run(quiet)[names.CONTINUOUS]
        for name, value in expected.items():
            if not np.allclose(got[name], value, rtol=0, atol=_TOLERANCE):
                raise VerificationError(
                    f"The repaired {model.label} gives wrong or non-finite {name} on {case.name}"
                    " inputs, so nothing was written.",
                    _MORE_IS_WRONG,
                )
    before = cases[TYPICAL].results[output]
    change = np.abs(before - np.tanh(before)).max()
    return Repair(data, float(np.mean(np.abs(before) > 1)), float(change))
