"""Running an exported model from Python the way Unity runs it."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnx
from onnx import helper

from mla_toolkit.models import names
from mla_toolkit.models.fit import as_inputs
from mla_toolkit.models.graph import copy_of
from mla_toolkit.models.heads import split_branches
from mla_toolkit.models.model import Model, ModelError
from mla_toolkit.models.reading import read_model
from mla_toolkit.models.runtime import Arrays, Session, legacy_inputs, numpy_type

if TYPE_CHECKING:
    from mlagents_envs.base_env import ActionTuple, DecisionSteps, TerminalSteps
    from numpy.typing import ArrayLike


class Actions(NamedTuple):
    continuous: np.ndarray  # float32 [agents, continuous actions], neither clipped nor scaled
    discrete: np.ndarray  # int32 [agents, branches]


class OnnxPolicy:
    """A model with a memory for each agent. It needs neither torch nor mlagents.

    `deterministic` is Behavior Parameters > Deterministic Inference. With a `seed`, the same calls
    give the same samples.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model,
        *,
        deterministic: bool = False,
        seed: int | None = None,
    ) -> None:
        self.model = model if isinstance(model, Model) else read_model(model)
        self._outputs = {name: name for name in self.model.action_outputs}
        if deterministic:
            if not self.model.has_deterministic_outputs:
                raise ModelError(
                    f"{self.model.label} has no deterministic outputs.",
                    "Sample instead, or export its checkpoint again with `mla-onnx export`.",
                )
            self._outputs = {name: names.DETERMINISTIC[name] for name in self._outputs}
        self._rng = np.random.default_rng(seed)
        self._session = Session(self.model, _seeded(self.model.proto, self._rng))
        self._remembered: dict[Hashable, Arrays] = {}

    def act(
        self,
        observations: Sequence[ArrayLike],
        agent_ids: Sequence[Hashable] | None = None,
        blocked: Sequence[ArrayLike] | None = None,
    ) -> Actions:
        """Decide for a batch of agents.

        `observations` has an array [agents, *shape] for each sensor, with images as (C, H, W).
        `agent_ids` tells whose memory each row uses; by default the row's number does.
        `blocked` has an array [agents, actions] for each branch, true where an action is masked.
        """
        feed = self._sensor_inputs([np.asarray(batch, np.float32) for batch in observations])
        agents = len(next(iter(feed.values())))
        ids = list(range(agents) if agent_ids is None else agent_ids)
        if not agents == len(ids) == len(set(ids)):
            raise self._misuse(f"needs {agents} different agent ids, one for each row")
        sizes = self.model.sizes
        continuous = np.zeros((agents, sizes.continuous), np.float32)
        discrete = np.zeros((agents, len(sizes.branches)), np.int32)
        if not agents:
            return Actions(continuous, discrete)
        results = self._session.run(feed | self._other_inputs(ids, blocked))
        if output := self.model.continuous_output:
            continuous = results[self._outputs[output]]
        if output := self.model.discrete_output:
            discrete = self._choices(results[self._outputs[output]])
        carried = {names.PREVIOUS_ACTION: discrete, names.MEMORY_IN: results.get(names.MEMORY_OUT)}
        kept = {
            n: rows for n, rows in carried.items() if n in self.model.inputs and rows is not None
        }
        for row, agent in enumerate(ids if kept else ()):
            self._remembered[agent] = {name: rows[row].copy() for name, rows in kept.items()}
        return Actions(continuous, discrete)

    def step(self, decisions: DecisionSteps, terminals: TerminalSteps) -> ActionTuple:
        """For mlagents-envs: `env.set_actions(name, policy.step(*env.get_steps(name)))`."""
        from mlagents_envs.base_env import ActionTuple

        self.end_episodes(terminals.agent_id)
        if not len(decisions):  # its empty observations need not have the model's axis order
            sizes = self.model.sizes
            return ActionTuple(np.zeros((0, sizes.continuous)), np.zeros((0, len(sizes.branches))))
        return ActionTuple(*self.act(decisions.obs, decisions.agent_id, decisions.action_mask))

    def end_episodes(self, agent_ids: Iterable[Hashable]) -> None:
        """These agents start their next decision with an empty memory."""
        for agent in agent_ids:
            self._remembered.pop(agent, None)

    def reset(self) -> None:
        """Empty every agent's memory."""
        self._remembered.clear()

    def _sensor_inputs(self, observations: list[np.ndarray]) -> Arrays:
        batched = all(batch.ndim > 1 for batch in observations)
        aligned = batched and len({len(batch) for batch in observations}) == 1
        if aligned and (feed := as_inputs(self.model, observations)):
            return feed
        rows = (", ".join(map(str, tensor.row_shape)) for tensor in self.model.observations)
        shapes = ", ".join(f"[agents, {row}]" for row in rows)
        got = ", ".join(str(list(batch.shape)) for batch in observations[:8]) or "none"
        raise self._misuse(f"takes a list of observations with shapes {shapes}, and got {got}")

    def _other_inputs(self, ids: list[Hashable], blocked: Sequence[ArrayLike] | None) -> Arrays:
        feed = legacy_inputs(self.model, len(ids))
        for name, tensor in self.model.inputs.items():
            if name == names.MASKS:
                feed[name] = self._allowed(len(ids), blocked)
            elif name == names.EPSILON:
                feed[name] = self._rng.standard_normal((len(ids), *tensor.row_shape), np.float32)
            elif name in (names.MEMORY_IN, names.PREVIOUS_ACTION):
                empty = np.zeros(tensor.row_shape)
                rows = [self._remembered.get(agent, {}).get(name, empty) for agent in ids]
                feed[name] = np.array(rows, numpy_type(tensor.dtype))
        return feed

    def _allowed(self, agents: int, blocked: Sequence[ArrayLike] | None) -> np.ndarray:
        branches = self.model.sizes.branches
        if blocked is None:
            return np.ones((agents, sum(branches)), np.float32)
        masks = [np.asarray(mask, bool) for mask in blocked]
        if [mask.shape for mask in masks] != [(agents, size) for size in branches]:
            raise self._misuse(
                f"takes a mask [{agents}, size] for each of branches {list(branches)}"
            )
        return (~np.hstack(masks)).astype(np.float32)

    def _choices(self, output: np.ndarray) -> np.ndarray:
        if self.model.emits_log_probabilities:  # the largest, after Gumbel noise, is a sample
            noisy = split_branches(
                output + self._rng.gumbel(size=output.shape), self.model.sizes.branches
            )
            output = np.stack([branch.argmax(axis=1) for branch in noisy], axis=1)
        return output.astype(np.int32)

    def _misuse(self, what: str) -> ModelError:
        return ModelError(f"{self.model.label} {what}.", "`mla-onnx check` lists a model's inputs.")


def _seeded(proto: onnx.ModelProto, rng: np.random.Generator) -> onnx.ModelProto:
    """Each random node gets its own seed: with a shared one, branches would choose alike."""
    copy = copy_of(proto)
    for node in copy.graph.node:
        is_random = node.op_type.startswith("Random") or node.op_type == "Multinomial"
        if is_random and not any(entry.name == "seed" for entry in node.attribute):
            node.attribute.append(helper.make_attribute("seed", float(rng.integers(2**20, 2**24))))
    return copy
