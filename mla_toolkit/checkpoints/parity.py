"""Is a model the policy of a checkpoint? Both get the same inputs and the same noise."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mla_toolkit.checkpoints.architecture import read_architecture
from mla_toolkit.checkpoints.culprit import differing_layer, differing_weight
from mla_toolkit.checkpoints.differences import spec_differences
from mla_toolkit.checkpoints.reference import EPSILON, UNBOUNDED, ReferencePolicy
from mla_toolkit.checkpoints.shapes import with_goals
from mla_toolkit.models import names
from mla_toolkit.models.cases import (
    Inputs,
    batch_sizes,
    in_batches,
    joined,
    rebatched,
    rows_of,
    run_cases,
)
from mla_toolkit.models.comparison import Comparison, Parity
from mla_toolkit.models.heads import (
    DRAWS,
    LOG_PROBABILITIES,
    LOG_SIGMA,
    MEAN,
    PROBABILITIES,
    Heads,
    split_branches,
)
from mla_toolkit.models.model import Model
from mla_toolkit.models.reading import behavior_of
from mla_toolkit.models.runtime import Arrays
from mla_toolkit.specs import BehaviorSpec

# Two float32 programs may differ by this many times what float32 costs the reference itself.
MARGIN = 32

# Each result, and the one whose rounding bounds its own. A tanh, clip or softmax hides rounding
# in most rows and shows all of it in a few, so theirs is measured before it.
_ROUNDS_LIKE = {
    names.CONTINUOUS: UNBOUNDED,
    names.DETERMINISTIC_CONTINUOUS: MEAN,
    MEAN: MEAN,
    LOG_SIGMA: LOG_SIGMA,
    PROBABILITIES: LOG_PROBABILITIES,
    LOG_PROBABILITIES: LOG_PROBABILITIES,
    names.MEMORY_OUT: names.MEMORY_OUT,
}


@dataclass(frozen=True)
class _Expectation:
    results: Arrays
    tolerances: Mapping[str, float]

    def of(self, rows: np.ndarray) -> "_Expectation":
        return _Expectation(rows_of(self.results, rows), self.tolerances)

    @property
    def finite_rows(self) -> np.ndarray:
        finite = [np.isfinite(each).reshape(len(each), -1) for each in self.results.values()]
        return np.flatnonzero(np.hstack(finite).all(axis=1))


def check_parity(
    model: Model, state: Mapping[str, Any], label: str, real: Arrays | None = None
) -> Parity:
    """Compare with an actor's state dict. The model tells the shapes that the weights do not."""
    stored = read_architecture(state, label)
    spec = with_goals(stored, behavior_of(model).spec)
    misfits = spec_differences(stored, spec)
    if stored.network.memory_size != model.sizes.memory:
        size = stored.network.memory_size
        misfits.append(f"the checkpoint has a memory of size {size}, not {model.sizes.memory}")
    if misfits := misfits or _unfeedable(model, spec):
        return Parity(misfits=tuple(misfits))
    return compare(model, ReferencePolicy(state, spec, label), real)


def _unfeedable(model: Model, spec: BehaviorSpec) -> list[str]:
    """Inputs that the checkpoint needs, and that the model lacks or takes in another shape."""
    needed = {names.observation(i): sensor.shape for i, sensor in enumerate(spec.observations)}
    if spec.branches:
        needed[names.MASKS] = (sum(spec.branches),)
    if model.sizes.memory:
        needed[names.MEMORY_IN] = (1, model.sizes.memory)
    taken = {name: tensor.row_shape for name, tensor in model.inputs.items()}
    lacking = (name for name, shape in needed.items() if taken.get(name) != shape)
    return [f"the model has no input {name} of shape {list(needed[name])}" for name in lacking]


def compare(model: Model, reference: ReferencePolicy, real: Arrays | None = None) -> Parity:
    """With memory, the reference gets the model's own at each step, so that no error compounds."""
    if broken := reference.non_finite_weights:
        return Parity(misfits=(f"the checkpoint's {broken[0]} is not finite",))
    heads, inputs = Heads(model), Inputs(model, reference.statistics)
    cases = run_cases(heads, inputs, real)
    found: list[Comparison] = []
    for case in cases:
        expected = _expect(reference, case.feed, inputs.largest_batch)
        if case is not cases[0]:  # an input that overflows in training too tells nothing
            rows = expected.finite_rows
            found += _compare(model, case.name, rows_of(case.results, rows), expected.of(rows))
        else:
            found += _compare(model, case.name, case.results, expected)
            batches, results = zip(*rebatched(heads, case, batch_sizes(inputs)), strict=True)
            again = expected.of(np.hstack(batches))
            found += _compare(model, case.name, joined(results), again)
    worst = tuple(
        max((each for each in found if each.output == output), key=lambda each: each.strain)
        for output in dict.fromkeys(each.output for each in found)
    )
    culprit = differing_weight(model, reference, cases[0].feed)
    if culprit is None and not all(each.passed for each in worst):
        culprit = differing_layer(model, reference, cases)
    return Parity(worst, culprit=culprit)


def _expect(reference: ReferencePolicy, feed: Arrays, batch: int) -> _Expectation:
    single = in_batches(reference.run, feed, batch)
    double = in_batches(partial(reference.run, precise=True), feed, batch)
    tolerances = {}
    for name in single.keys() & _ROUNDS_LIKE.values():
        with np.errstate(invalid="ignore"):
            drift = np.abs(single[name] - double[name])
        # Where the reference happened not to move, allow one rounding of a value near 1.
        tolerances[name] = MARGIN * float(drift[np.isfinite(drift)].max(initial=EPSILON))
    return _Expectation(single, tolerances)


def _compare(model: Model, case: str, got: Arrays, expected: _Expectation) -> Iterator[Comparison]:
    if model.deterministic_is_unsquashed:  # a finding of its own; judge what lies beneath it
        got = got | {names.DETERMINISTIC_CONTINUOUS: np.tanh(got[names.DETERMINISTIC_CONTINUOUS])}
    optional = (names.DETERMINISTIC_CONTINUOUS, MEAN, LOG_SIGMA)
    for name, measure in _ROUNDS_LIKE.items():
        if name in expected.results and (name in got or name not in optional):
            error = _distance(got.get(name), expected.results[name])
            yield Comparison(name, case, error, expected.tolerances[measure])
    if DRAWS in got:
        wrong = _distance(got[names.DISCRETE], got[DRAWS], count=True)
        yield Comparison(names.DISCRETE, case, wrong, 0)
    if (chosen := got.get(names.DETERMINISTIC_DISCRETE)) is not None and model.sizes.branches:
        wrong = _worse_choices(chosen, model.sizes.branches, expected)
        yield Comparison(names.DETERMINISTIC_DISCRETE, case, wrong, 0)


def _distance(got: np.ndarray | None, expected: np.ndarray, count: bool = False) -> float:
    if got is None or got.shape != expected.shape:
        return float("inf")
    if count:
        return float(np.sum(got != expected))
    with np.errstate(invalid="ignore"):
        distances = np.where(got == expected, 0, np.abs(got - expected.astype(np.float64)))
    return float("inf") if np.isnan(distances).any() else float(distances.max(initial=0))


def _worse_choices(chosen: np.ndarray, branches: tuple[int, ...], expected: _Expectation) -> float:
    """How many choices are not the reference's best. A near-tie may fall either way."""
    if chosen.shape != (len(expected.results[LOG_PROBABILITIES]), len(branches)):
        return float("inf")
    slack = 2 * expected.tolerances[LOG_PROBABILITIES]
    wrong = 0
    for index, logs in enumerate(split_branches(expected.results[LOG_PROBABILITIES], branches)):
        best = logs >= logs.max(axis=1, keepdims=True) - slack
        picked = chosen[:, [index]] == np.arange(logs.shape[1])
        wrong += int(np.sum(~(best & picked).any(axis=1)))
    return float(wrong)
