"""From networks and a batch to the losses. Torch runs this; the tuned update traces it once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from mlagents.trainers.torch_entities.networks import NetworkBody, ValueNetwork
from torch import Tensor

from mla_toolkit.algorithms.sac import losses
from mla_toolkit.algorithms.sac.networks import Networks
from mla_toolkit.autodiff.symbol import read_beside
from mla_toolkit.learning.batch import Batch
from mla_toolkit.learning.dense import Encoded, encode_sensors, encode_vectors, hidden_of
from mla_toolkit.learning.gradients import Descent
from mla_toolkit.learning.means import average, total
from mla_toolkit.upstream.network_parts import branch_heads, gaussian_head


class Stream(NamedTuple):
    """A reward signal. Every critic has a head for each."""

    name: str
    gamma: float
    ends_with_episode: bool


class Losses(NamedTuple):
    policy: Tensor
    value: Tensor
    q1: Tensor
    q2: Tensor
    coefficients: Tensor


class _Entropy(NamedTuple):
    """Of the continuous actions together, or of one branch."""

    log_coefficient: Tensor
    value: Tensor
    target: Tensor | float
    share: float  # branches are averaged, as their Q heads are


class _Choice(NamedTuple):
    """What the policy would do now in the batch's states."""

    continuous: Tensor | None
    probabilities: list[Tensor]
    entropies: list[_Entropy]


@dataclass(frozen=True)
class Objective:
    networks: Networks
    streams: tuple[Stream, ...]
    traced: bool = False

    def __call__(self, batch: Batch[Tensor], noise: Tensor) -> Descent:
        if not self.traced:
            self.networks.share_normalization()
        found = self.losses(batch, noise)
        fitting = found.value + found.q1 + found.q2 + found.coefficients
        return Descent(found, [(found.policy, ["actor"]), (fitting, ["critics", "coefficients"])])

    def losses(self, batch: Batch[Tensor], noise: Tensor) -> Losses:
        real = batch.real
        backups = self._backups(batch)
        choice = self._choose(batch, noise)
        (q1_taken, q1_chosen), (q2_taken, q2_chosen) = (
            self._q_values(critic, batch, choice) for critic in self.networks.critics
        )
        bonuses = [
            part.share * part.log_coefficient.detach().exp() * part.value
            for part in choice.entropies
        ]
        bonus = total(bonuses) if bonuses else 0.0
        soft = [losses.soft_value(*pair, bonus) for pair in zip(q1_chosen, q2_chosen, strict=True)]
        values = self._values(self.networks.value, batch.observations, batch.critic_memory, batch)

        def fit(estimates: list[Tensor], targets: list[Tensor]) -> Tensor:
            pairs = zip(estimates, targets, strict=True)
            return average([losses.regression_loss(*pair, real) for pair in pairs])

        tuning = [
            part.share
            * losses.coefficient_loss(part.log_coefficient, part.value, part.target, real)
            for part in choice.entropies
        ]
        return Losses(
            policy=losses.policy_loss(q1_chosen + q2_chosen, bonus, real),
            value=fit(values, soft),
            q1=fit(q1_taken, backups),
            q2=fit(q2_taken, backups),
            coefficients=total(tuning) if tuning else noise.new_tensor(0.0),
        )

    def _encode(self, body: NetworkBody, observations: Sequence[Tensor]) -> Encoded:
        if not self.traced:
            return encode_sensors(body, observations)
        # Every network has the actor's statistics, so the graph normalizes once for all.
        return Encoded(encode_vectors(self.networks.actor.network_body, observations))

    def _choose(self, batch: Batch[Tensor], noise: Tensor) -> _Choice:
        actor, layout = self.networks.actor, self.networks.layout
        log_coefficients = self.networks.log_coefficients
        encoded = self._encode(actor.network_body, batch.observations)
        hidden = _hidden(actor.network_body, encoded, batch.actor_memory, batch.sequence_length)
        continuous, entropies = None, []
        if (head := gaussian_head(actor)) is not None:
            continuous, entropy = losses.squashed_sample(
                head.mu(hidden), head.log_sigma(hidden), noise
            )
            target = -float(self.networks.continuous)
            entropies.append(
                _Entropy(
                    read_beside(hidden, log_coefficients.continuous[None]), entropy, target, 1.0
                )
            )
        heads = branch_heads(actor)
        logits = [heads[branch](hidden) for branch in layout.live]
        log_probabilities = layout.log_probabilities(logits, batch.legal)
        counts = layout.legal_counts(batch.legal)
        by_branch = layout.pick_live(read_beside(hidden, log_coefficients.discrete[None]))
        for log_coefficient, log_p, count in zip(by_branch, log_probabilities, counts, strict=True):
            entropies.append(
                _Entropy(
                    log_coefficient,
                    losses.discrete_entropy(log_p),
                    losses.discrete_entropy_target(count),
                    1.0 / len(layout.live),
                )
            )
        return _Choice(continuous, [log_p.exp() for log_p in log_probabilities], entropies)

    def _q_values(
        self, critic: ValueNetwork, batch: Batch[Tensor], choice: _Choice
    ) -> tuple[list[Tensor], list[Tensor]]:
        """For each stream, Q of the actions taken, and Q expected under the policy."""
        body, layout = critic.network_body, self.networks.layout
        encoded = self._encode(body, batch.observations)
        # Replay holds no memory for the Q networks: as in stock, they start each sequence blank.
        memory = None if batch.critic_memory is None else torch.zeros_like(batch.critic_memory)

        def heads(actions: Tensor | None) -> list[Tensor]:
            hidden = _hidden(body, encoded, memory, batch.sequence_length, actions)
            return self._heads(critic, hidden)

        if choice.continuous is None:
            taken = heads(None)
            chosen = [stream.detach() for stream in taken]
        else:
            taken, chosen = heads(batch.continuous), heads(choice.continuous)
        one_hot = layout.one_hot(batch.discrete)
        return (
            [layout.condense(stream, one_hot) for stream in taken],
            [layout.condense(stream, choice.probabilities) for stream in chosen],
        )

    @torch.no_grad()
    def _backups(self, batch: Batch[Tensor]) -> list[Tensor]:
        memory = batch.critic_memory
        if memory is not None:  # the next observations run one step ahead of the stored memory
            first_steps = [sensor[:: batch.sequence_length] for sensor in batch.observations]
            _, memory = self.networks.value.network_body(first_steps, memories=memory)
        next_values = self._values(self.networks.target, batch.next_observations, memory, batch)
        return [
            losses.q_backup(
                reward, batch.done if stream.ends_with_episode else None, stream.gamma, next_value
            )
            for stream, reward, next_value in zip(
                self.streams, batch.rewards, next_values, strict=True
            )
        ]

    def _values(
        self,
        network: ValueNetwork,
        observations: list[Tensor],
        memory: Tensor | None,
        batch: Batch[Tensor],
    ) -> list[Tensor]:
        body = network.network_body
        hidden = _hidden(body, self._encode(body, observations), memory, batch.sequence_length)
        return self._heads(network, hidden)

    def _heads(self, network: ValueNetwork, hidden: Tensor) -> list[Tensor]:
        return [network.value_heads.value_heads[stream.name](hidden) for stream in self.streams]


def _hidden(
    body: NetworkBody,
    encoded: Encoded,
    memory: Tensor | None,
    sequence_length: int,
    actions: Tensor | None = None,
) -> Tensor:
    if actions is not None:
        encoded = encoded._replace(sensors=torch.cat([encoded.sensors, actions], dim=1))
    hidden = hidden_of(body, encoded)
    if memory is None:
        return hidden
    remembered, _ = body.lstm(hidden.reshape(-1, sequence_length, body.h_size), memory)
    return remembered.flatten(0, 1)
