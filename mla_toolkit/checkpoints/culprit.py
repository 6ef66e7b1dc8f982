"""Where a model and a checkpoint part ways: at a weight, or else in the wiring before a layer."""

from collections.abc import Sequence

import numpy as np

from mla_toolkit.checkpoints.reference import ReferencePolicy
from mla_toolkit.models.cases import Case, rows_of
from mla_toolkit.models.heads import Heads
from mla_toolkit.models.model import Model
from mla_toolkit.models.runtime import Arrays
from mla_toolkit.upstream import state_keys as keys

_FOLDING = 1e-6  # the exporter computes a few constants, such as sqrt(variance / steps)
_ACTIVATION_SLACK = 1e-3  # this only locates a difference that is already proven
_ROWS = slice(0, 8)
_PARTS = ("weight", "bias")


def differing_weight(model: Model, reference: ReferencePolicy, feed: Arrays) -> str | None:
    """The first of the checkpoint's weights, from the sensors on, that the model lacks."""
    forms = _exported_forms(reference, list(reference.layer_inputs(rows_of(feed, slice(0, 1)))))
    for key, value in forms.items():
        candidates = _candidates(model, key, value)
        if any(_same(stored, value) for stored in candidates.values()):
            continue
        # Constants without a name that are some other weight cannot be this one.
        others = [other for name, other in forms.items() if name != key]
        distances = [
            float(np.abs(stored - value).max())
            for name, stored in candidates.items()
            if keys.canonical(name) == key
            or not any(_same(form, other) for other in others for form in (stored, stored.T))
        ]
        if not distances:
            return f"the model lacks the weight {key}"
        return f"the first weight that differs is {key}, by up to {min(distances):.1e}"
    return None


def differing_layer(model: Model, reference: ReferencePolicy, cases: Sequence[Case]) -> str:
    """For a model that has all the weights: the first layer that is given something else."""
    feeds = [rows_of(case.feed, _ROWS) for case in cases]
    wanted = [reference.layer_inputs(feed) for feed in feeds]
    taps = {key: tap for key in wanted[0] if (tap := _layer_input(model, key, reference))}
    heads = Heads(model, list(taps.values()))
    given = [heads.run(feed) for feed in feeds]
    for key, tap in taps.items():
        if not all(_alike(got[tap], want[key]) for got, want in zip(given, wanted, strict=True)):
            return (
                f"the weights agree, and the first layer that is given other values is"
                f" {key.removesuffix('.weight')}, as when inputs are swapped or a step before it"
                " is missing"
            )
    return "the weights and the hidden layers agree, so the difference is in the action heads"


def _exported_forms(reference: ReferencePolicy, layers_in_order: list[str]) -> Arrays:
    """The weights as the exporter stores them, in the order in which they are used."""
    weights = reference.weights
    forms: Arrays = {}
    for name, (mean, deviation) in reference.statistics.items():
        prefix = f"{keys.PROCESSORS}{name.removeprefix('obs_')}.normalizer."
        forms |= {prefix + "running_mean": mean, prefix + "running_variance": deviation}
    layers = [key.removesuffix("weight") + part for key in layers_in_order for part in _PARTS]
    rest = [key for key in weights if ".normalizer." not in key and key not in layers]
    for key in sorted(layers + rest, key=lambda key: key.startswith(keys.HEADS)):
        if not key.startswith(keys.LSTM):
            forms[key] = weights[key]
        elif "weight" in key:
            forms[key] = _onnx_gates(weights[key])[None]
        else:
            biases = [_onnx_gates(weights[f"{keys.LSTM}bias_{part}_l0"]) for part in ("ih", "hh")]
            forms[keys.LSTM + "bias_ih_l0 or bias_hh_l0"] = np.concatenate(biases)[None]
    return forms


def _onnx_gates(weight: np.ndarray) -> np.ndarray:
    input_gate, forget_gate, cell, output_gate = np.split(weight, 4)
    return np.concatenate([input_gate, output_gate, forget_gate, cell])


def _candidates(model: Model, key: str, value: np.ndarray) -> Arrays:
    """The stored tensors that could be this weight. Folded and transposed ones have no name."""
    named = {name: v for name, v in model.weights.items() if keys.canonical(name) == key}
    if key.endswith("running_variance"):
        observation = "obs_" + key.removeprefix(keys.PROCESSORS).partition(".")[0]
        if statistics := model.normalizer(observation):
            named = {key: statistics[1]}
    if named:
        return {name: stored for name, stored in named.items() if stored.shape == value.shape}
    found = {}
    for name, stored in model.weights.items():
        fitting = [form for form in (stored.T, stored) if form.shape == value.shape]
        if fitting:
            found[name] = next((form for form in fitting if _same(form, value)), fitting[0])
    return found


def _layer_input(model: Model, key: str, reference: ReferencePolicy) -> str | None:
    value = reference.weights[key]
    for name, stored in _candidates(model, key, value).items():
        layers = model.graph.consumers(name, "Gemm", "MatMul", "Conv")
        if layers and _same(stored, value):
            return layers[0].input[0]
    return None


def _same(stored: np.ndarray, value: np.ndarray) -> bool:
    return stored.shape == value.shape and (
        np.array_equal(stored, value) or np.allclose(stored, value, rtol=_FOLDING, atol=0)
    )


def _alike(got: np.ndarray, wanted: np.ndarray) -> bool:
    slack = _ACTIVATION_SLACK * max(float(np.abs(wanted).max()), 1)
    return got.shape == wanted.shape and np.allclose(got, wanted, rtol=0, atol=slack)
