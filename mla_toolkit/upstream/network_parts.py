"""The layers inside stock's networks.

Stock's forward passes encode the sensors again for every action and drop axes of size 1, so our
trainers call the layers itself.
"""

from mlagents.trainers.torch_entities.distributions import GaussianDistribution
from mlagents.trainers.torch_entities.networks import (
    MultiAgentNetworkBody,
    NetworkBody,
    SimpleActor,
)
from torch import nn


def hidden_layers(body: NetworkBody) -> nn.Module:
    return body._body_endoder


def gaussian_head(actor: SimpleActor) -> GaussianDistribution | None:
    return actor.action_model._continuous_distribution


def branch_heads(actor: SimpleActor) -> list[nn.Linear]:
    distribution = actor.action_model._discrete_distribution
    return [] if distribution is None else list(distribution.branches)


def most_agents(body: MultiAgentNetworkBody) -> nn.Parameter:
    """The largest group that POCA's critic has seen."""
    return body._current_max_agents
