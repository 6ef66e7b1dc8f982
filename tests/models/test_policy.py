import numpy as np
import pytest

from mla_toolkit.api.onnx import OnnxPolicy
from mla_toolkit.models.model import ModelError
from tests.models.graphs import Policy, version_2

ONE = np.full((1, 4), 0.2)


def test_each_agent_has_its_own_memory_until_its_episode_ends(tmp_path):
    policy = OnnxPolicy(Policy(memory=2).save(tmp_path / "m.onnx"), deterministic=True)
    first, second, third = (policy.act([ONE], ["alone"]).continuous[0] for _ in range(3))
    assert not np.allclose(first, second)
    policy.act([ONE], [7])
    both = policy.act([ONE.repeat(2, 0)], [9, 7]).continuous
    np.testing.assert_allclose(both, [first, second], atol=1e-6)
    policy.end_episodes([9])
    both = policy.act([ONE.repeat(2, 0)], [7, 9]).continuous
    np.testing.assert_allclose(both, [third, first], atol=1e-6)
    policy.reset()
    np.testing.assert_allclose(policy.act([ONE], [7]).continuous[0], first, atol=1e-6)


@pytest.mark.parametrize("graph", [Policy(), version_2()], ids=["version 3", "version 2"])
def test_samples_follow_the_probabilities_and_the_masks(tmp_path, graph):
    graph.weight("branch0.weight", np.zeros((3, 8)))
    graph.weight("branch0.bias", np.log([0.6, 0.2, 0.2]))
    policy, many = OnnxPolicy(graph.save(tmp_path / "m.onnx"), seed=0), [ONE.repeat(4000, 0)]
    shares = np.bincount(policy.act(many).discrete[:, 0]) / 4000
    np.testing.assert_allclose(shares, [0.6, 0.2, 0.2], atol=0.03)
    blocked = [np.tile([True, False, False], (4000, 1)), np.tile([False, True], (4000, 1))]
    chosen = policy.act(many, blocked=blocked).discrete
    assert (set(chosen[:, 0]), set(chosen[:, 1])) == ({1, 2}, {0})


def test_a_seed_repeats_the_samples_and_branches_stay_independent(tmp_path):
    graph = Policy(branches=(2, 2))
    for name in graph.weights:
        graph.weights[name] *= not name.startswith("branch")
    path = graph.save(tmp_path / "m.onnx")
    a, b, c = (OnnxPolicy(path, seed=seed).act([ONE.repeat(400, 0)]) for seed in (1, 1, 2))
    assert (a.continuous == b.continuous).all() and (a.discrete == b.discrete).all()
    assert (a.continuous != c.continuous).any()
    assert 0.4 < np.mean(a.discrete[:, 0] == a.discrete[:, 1]) < 0.6


def test_no_agents_give_no_actions(tmp_path):
    actions = OnnxPolicy(Policy().save(tmp_path / "m.onnx")).act([np.zeros((0, 4))])
    assert (actions.continuous.shape, actions.discrete.shape) == ((0, 2), (0, 2))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([np.zeros((1, 5))],), r"shapes \[agents, 4\], and got \[1, 5\]"),
        (([np.zeros(4)],), "shapes"),
        (([],), "got none"),
        (([np.zeros((2, 4))], [1, 1]), "different agent ids"),
        (([ONE], None, [np.zeros((1, 5))]), "mask"),
    ],
)
def test_misuse_is_explained(tmp_path, arguments, words):
    with pytest.raises(ModelError, match=words):
        OnnxPolicy(Policy().save(tmp_path / "m.onnx")).act(*arguments)


def test_deterministic_needs_the_outputs(tmp_path):
    with pytest.raises(ModelError, match="no deterministic outputs"):
        OnnxPolicy(version_2().save(tmp_path / "m.onnx"), deterministic=True)
