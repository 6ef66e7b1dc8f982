"""Stock's five SAC networks and the entropy coefficients."""

import math
from collections.abc import Sequence

import torch
from mlagents.torch_utils import default_device
from mlagents.trainers.policy.torch_policy import TorchPolicy
from mlagents.trainers.sac.optimizer_torch import TorchSACOptimizer
from mlagents.trainers.torch_entities.networks import ValueNetwork
from torch import nn

from mla_toolkit.learning.branches import BranchLayout
from mla_toolkit.learning.normalizer import Statistics
from mla_toolkit.upstream.quick_layers import quicken


class Networks:
    def __init__(self, policy: TorchPolicy, streams: Sequence[str], init_entcoef: float) -> None:
        sensors, actions = policy.behavior_spec
        settings = policy.network_settings
        self.continuous = int(actions.continuous_size)
        self.layout = BranchLayout(tuple(map(int, actions.discrete_branches)))
        self.actor = policy.actor
        # Built in stock's order, so that a seed gives the weights that it gives there.
        self.value = ValueNetwork(streams, sensors, settings)
        self.q = TorchSACOptimizer.PolicyValueNetwork(streams, sensors, settings, actions)
        self.target = ValueNetwork(streams, sensors, settings)
        self.target.load_state_dict(self.value.state_dict())
        self.target.requires_grad_(False)
        start = math.log(init_entcoef)
        self.log_coefficients = TorchSACOptimizer.LogEntCoef(
            discrete=nn.Parameter(torch.full([len(self.layout.sizes)], start)),
            continuous=nn.Parameter(torch.full([1], start), requires_grad=self.continuous > 0),
        )
        for module in (self.actor, self.value, self.q, self.target, self.log_coefficients):
            quicken(module)
            module.to(default_device())
        self.statistics = Statistics(self.actor.network_body)

    @property
    def critics(self) -> tuple[ValueNetwork, ValueNetwork]:
        return self.q.q1_network, self.q.q2_network

    def share_normalization(self) -> None:
        """Bring the critics' copies of the observation statistics up to the actor's."""
        for network in (self.value, self.target, *self.critics):
            network.network_body.copy_normalization(self.actor.network_body)
