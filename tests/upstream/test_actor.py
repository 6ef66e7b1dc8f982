"""What we rely on in stock's actor."""

import numpy as np
import pytest
import torch

from mla_toolkit.checkpoints.reference import ReferencePolicy
from mla_toolkit.models import heads
from mla_toolkit.upstream import state_keys as keys
from tests.checkpoints.policies import Trained


def test_the_state_dict_has_the_keys_that_we_read():
    state = Trained("everything").state
    assert {keys.MEAN, keys.STATE_DEPENDENT_SIGMA, keys.SELF_ENCODER} <= state.keys()
    for prefix in (keys.PROCESSORS, keys.BODY, keys.LSTM, keys.BRANCHES):
        assert any(key.startswith(prefix) for key in state)
    assert keys.sensor_count(Trained("vector").state) == 2


@pytest.mark.parametrize("sac", [False, True])
def test_the_reference_is_the_policy_as_training_runs_it(sac):
    trained = Trained("lstm", sac=sac)
    random = torch.Generator().manual_seed(0)
    first, second, memory = (torch.randn(s, generator=random) for s in ((6, 4), (6, 4), (1, 6, 12)))
    masks = torch.tensor([[1.0, 0, 1, 1, 1]] * 6)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(1)
        noise = torch.randn(6, 2)
        torch.manual_seed(1)
        _, stock, carried = trained.actor.get_action_and_stats([first, second], masks, memory)
    feed = {"obs_0": first, "obs_1": second, "action_masks": masks, heads.NOISE: noise}
    feed["recurrent_in"] = memory.transpose(0, 1)
    ours = ReferencePolicy(trained.state, trained.spec, "c.pt").run(
        {n: v.numpy() for n, v in feed.items()}
    )
    np.testing.assert_allclose(
        ours["continuous_actions"], stock["env_action"].continuous, atol=1e-6
    )
    probabilities = stock["log_probs"].all_discrete_tensor.exp()
    np.testing.assert_allclose(ours[heads.PROBABILITIES], probabilities, atol=1e-6)
    np.testing.assert_allclose(ours["recurrent_out"][:, 0], carried[0], atol=1e-6)
