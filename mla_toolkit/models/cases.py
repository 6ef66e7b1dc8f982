"""Inputs to try a model on: plausible ones, extreme ones, real ones and a long episode."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mla_toolkit.models import names
from mla_toolkit.models.heads import NOISE, Heads, split_branches
from mla_toolkit.models.model import Model, Tensor
from mla_toolkit.models.runtime import Arrays, numpy_type

LARGEST_BATCH = 64
EPISODE_STEPS = 64
TYPICAL, EXTREME, REAL, EPISODE = "typical", "extreme", "real", "episode"
_MOST_REAL_ROWS = 256
_VALUES_PER_CASE = 2**18  # bounds the rows of a case, so that images stay quick
_FEWEST_ROWS = 8
_MOST_ENTITY_COUNTS = 257  # attention costs the square of the count, in each row

Statistics = Mapping[str, tuple[np.ndarray, np.ndarray]]  # mean and deviation, by input


@dataclass(frozen=True)
class Case:
    """Inputs of one kind, and what the model made of them. Rows are agents or steps."""

    name: str
    feed: Arrays
    results: Arrays

    def __len__(self) -> int:
        return len(self.feed[NOISE])


def rows_of(arrays: Arrays, rows: np.ndarray | slice) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}


def joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Inputs:
    """Seeded, so that a verdict never changes between two checks."""

    def __init__(self, model: Model, statistics: Statistics | None = None) -> None:
        self._model = model
        self._rng = np.random.default_rng(0)
        own = {tensor.name: model.normalizer(tensor.name) for tensor in model.observations}
        self._statistics = own | dict(statistics or {})
        values = sum(math.prod(tensor.row_shape) for tensor in model.observations)
        self._affordable = max(_VALUES_PER_CASE // max(values, 1), _FEWEST_ROWS)
        counts = 1 + sum(t.row_shape[0] for t in model.observations if len(t.row_shape) == 2)
        self.rows = max(min(self._affordable, 2 * LARGEST_BATCH), min(counts, _MOST_ENTITY_COUNTS))
        is_huge = values > _VALUES_PER_CASE or counts > _MOST_ENTITY_COUNTS
        self.largest_batch = _FEWEST_ROWS if is_huge else LARGEST_BATCH

    @property
    def is_cheap(self) -> bool:
        """Whether every batch size can be tried in a moment."""
        flat = all(len(tensor.row_shape) == 1 for tensor in self._model.observations)
        return flat and self._affordable >= LARGEST_BATCH and not self._model.goals

    def typical(self, rows: int | None = None) -> Arrays:
        rows = rows or self.rows
        feed = {t.name: self._typical(t, rows) for t in self._model.observations}
        return self._completed(feed, rows)

    def extreme(self) -> Arrays:
        feed = {t.name: self._extreme(t, self.rows) for t in self._model.observations}
        return self._completed(feed, self.rows)

    def real(self, observations: Arrays) -> Arrays:
        count = min(map(len, observations.values()))
        rows = np.linspace(0, count - 1, min(count, self._affordable, _MOST_REAL_ROWS)).astype(int)
        return self._completed(rows_of(observations, rows), len(rows))

    def _typical(self, tensor: Tensor, rows: int) -> np.ndarray:
        rng, shape = self._rng, (rows, *tensor.row_shape)
        if statistics := self._statistics.get(tensor.name):
            return statistics[0] + statistics[1] * rng.standard_normal(shape)
        each_row = (rows,) + (1,) * len(tensor.row_shape)
        if len(shape) == 4:  # bright and dark pictures, and sparse ones as grid sensors give
            return rng.random(shape) * (rng.random(shape) < rng.choice([0.05, 0.5, 1], each_row))
        values = rng.uniform(-1, 1, shape)
        if len(shape) == 3:
            return self._with_every_count(values)
        # Nothing tells the scale. Mix the usual ones: signed, within [0, 1], and one-hot flags.
        kinds = [values, np.abs(values), (values > 0.6).astype(float), 0.2 * values, 3 * values]
        return np.choose(rng.integers(len(kinds), size=each_row), kinds)

    def _extreme(self, tensor: Tensor, rows: int) -> np.ndarray:
        rng, shape = self._rng, (rows, *tensor.row_shape)
        each_row = (rows,) + (1,) * len(tensor.row_shape)
        if len(shape) == 4:  # black, white, and pixels of either
            return rng.random(shape) < np.resize([0, 1, 0.5], each_row)
        signs = rng.choice([-1.0, 1.0], shape)
        signs[1], signs[2] = 1, -1
        values = signs * np.resize([0, 100, 100, 4.9, 10, 30], each_row)
        if statistics := self._statistics.get(tensor.name):  # on both sides of its clip at 5
            values[3:] = statistics[0] + statistics[1] * values[3:]
        return self._with_every_count(values) if len(shape) == 3 else values

    def _with_every_count(self, entities: np.ndarray) -> np.ndarray:
        """Pad with zeros, from no entity to all. A present one must be told from padding."""
        rows, most, _ = entities.shape
        entities[:, :, 0] += np.copysign(0.2, entities[:, :, 0])
        counts = self._rng.permutation(np.linspace(0, most, rows).round())
        return entities * (np.arange(most) < counts[:, None])[:, :, None]

    def _completed(self, observations: Arrays, rows: int) -> Arrays:
        """Add noise, masks and memories to observations."""
        rng, model = self._rng, self._model
        feed = {NOISE: rng.standard_normal((rows, model.sizes.continuous))} | observations
        for name, tensor in model.inputs.items():
            if name == names.MASKS:
                feed[name] = self._masks(rows, tensor)
            elif name == names.MEMORY_IN:
                feed[name] = rng.uniform(-0.5, 0.5, (rows, *tensor.row_shape))
            elif name == names.EPSILON:
                feed[name] = rng.standard_normal((rows, *tensor.row_shape))
            elif name == names.PREVIOUS_ACTION:
                feed[name] = np.zeros((rows, *tensor.row_shape))
        types = {name: numpy_type(tensor.dtype) for name, tensor in model.inputs.items()}
        with np.errstate(over="ignore"):
            return {name: v.astype(types.get(name, "float32")) for name, v in feed.items()}

    def _masks(self, rows: int, tensor: Tensor) -> np.ndarray:
        """Even rows allow everything; odd ones block some, most or all but one of each branch."""
        allowed_share = np.resize([1, 0.7, 1, 0.3, 1, 0], (rows, 1))
        masks = self._rng.random((rows, math.prod(tensor.row_shape))) < allowed_share
        for branch in split_branches(masks, self._model.sizes.branches):
            if branch.size:
                branch[np.arange(rows), self._rng.integers(branch.shape[1], size=rows)] = True
        return masks.reshape(rows, *tensor.row_shape)


def run_cases(heads: Heads, inputs: Inputs, real: Arrays | None = None) -> list[Case]:
    """The typical case comes first."""
    feeds = {TYPICAL: inputs.typical(), EXTREME: inputs.extreme()}
    if real and all(map(len, real.values())):
        feeds[REAL] = inputs.real(real)
    cases = [
        Case(name, feed, in_batches(heads.run, feed, inputs.largest_batch))
        for name, feed in feeds.items()
    ]
    if heads.model.sizes.memory:
        cases.append(_episode(heads, inputs))
    return cases


def batch_sizes(inputs: Inputs) -> Sequence[int]:
    return range(1, LARGEST_BATCH + 1) if inputs.is_cheap else (1, 2, 3, 7, inputs.largest_batch)


def rebatched(
    heads: Heads, case: Case, sizes: Sequence[int]
) -> Iterator[tuple[np.ndarray, Arrays]]:
    """Run rows of `case` again, in other company: which rows, and their results."""
    rng = np.random.default_rng(0)
    for size in sizes:
        rows = np.resize(rng.permutation(len(case)), size)
        yield rows, heads.run(rows_of(case.feed, rows))


def in_batches(run: Callable[[Arrays], Arrays], feed: Arrays, size: int = _FEWEST_ROWS) -> Arrays:
    starts = range(0, len(feed[NOISE]), size)
    return joined([run(rows_of(feed, slice(start, start + size))) for start in starts])


def _episode(heads: Heads, inputs: Inputs) -> Case:
    """Agents that start with empty memories and get their own back at every step, as in Unity."""
    agents = 3 if inputs.is_cheap else 1
    steps = inputs.typical(agents * EPISODE_STEPS)
    memory = np.zeros_like(steps[names.MEMORY_IN][:agents])
    feeds, results = [], []
    for start in range(0, agents * EPISODE_STEPS, agents):
        feeds.append(rows_of(steps, slice(start, start + agents)) | {names.MEMORY_IN: memory})
        results.append(heads.run(feeds[-1]))
        memory = results[-1].get(names.MEMORY_OUT, memory)
    return Case(EPISODE, joined(feeds), joined(results))
