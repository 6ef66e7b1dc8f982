"""The messages themselves, against what the C# package sends."""

import io

import numpy as np
import pytest
from mlagents_envs.communicator_objects.command_pb2 import RESET
from mlagents_envs.communicator_objects.unity_input_pb2 import UnityInputProto
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel
from PIL import Image

from mla_toolkit.mock.environment import MockLink, open_mock
from mla_toolkit.mock.scene import Scene
from mla_toolkit.mock.task import Outcome, Percept, Task
from mla_toolkit.specs import BehaviorSpec, ObservationSpec
from tests.support.players import spec_of

NAME = "Agent?team=0"
RESET_INPUT = UnityInputProto(rl_input={"command": RESET})


def messages(source, count):
    link = MockLink(source)
    link.initialize(UnityInputProto())
    return [link.exchange(UnityInputProto() if at else RESET_INPUT) for at in range(count)]


def infos(message, name=NAME):
    return list(message.rl_output.agentInfos[name].value)


def announced(message):
    return [each.brain_name for each in message.rl_initialization_output.brain_parameters]


def test_the_hello_has_versions_and_capabilities_but_no_behaviors():
    hello = MockLink(spec_of(package_version="3.0.0")).initialize(UnityInputProto())
    greeting = hello.rl_initialization_output
    assert (greeting.communication_version, greeting.package_version) == ("1.5.0", "3.0.0")
    assert [value for _, value in greeting.capabilities.ListFields()] == [True] * 7
    assert announced(hello) == []


def test_a_behavior_is_announced_once_beside_its_first_agent():
    spec = spec_of(decision_period=2)
    spec["behaviors"]["Late"] = {"continuous": 1, "appears_at": 3, "teams": [5]}
    sent = messages(spec, 4)
    assert [announced(message) for message in sent] == [[NAME], [], ["Late?team=5"], []]
    assert len(infos(sent[2], "Late?team=5")) == 4
    assert NAME in sent[2].rl_output.agentInfos
    assert infos(sent[2]) == []


def test_a_terminal_comes_before_the_same_agents_next_decision():
    last = infos(messages(spec_of(agents=1, continuous=1, episode_length=2), 3)[-1])
    assert [(info.id, info.done, info.max_step_reached) for info in last] == [
        (0, True, False),
        (0, False, False),
    ]
    assert last[0].reward != 0 and last[1].reward == 0


def test_with_a_decision_period_terminals_travel_alone():
    sent = messages(spec_of(agents=1, episode_length=1, decision_period=5), 4)
    assert [[info.done for info in infos(message)] for message in sent] == [[False], [True]] * 2


def test_max_step_interrupts():
    terminal = infos(messages(spec_of(episode_length=0, max_step=3), 4)[-1])[0]
    assert terminal.done and terminal.max_step_reached


def test_a_reset_keeps_ids_and_sends_no_terminals():
    link = MockLink(spec_of(agents=2, continuous=1, episode_length=2))
    link.initialize(UnityInputProto())
    for inputs in (RESET_INPUT, UnityInputProto()):
        link.exchange(inputs)
    after = infos(link.exchange(RESET_INPUT))
    assert [(info.id, info.done, info.reward) for info in after] == [(0, False, 0), (1, False, 0)]
    assert not any(info.done for info in infos(link.exchange(UnityInputProto())))


def test_masks_are_flat_and_absent_unless_used():
    assert not infos(messages(spec_of(branches=[3, 2]), 1)[0])[0].action_mask
    mask = infos(messages(spec_of(branches=[3, 2], forced_share=1), 1)[0])[0].action_mask
    assert (sum(mask[:3]), sum(mask[3:]), len(mask)) == (2, 1, 5)


def test_a_groups_reward_is_repeated_for_each_member():
    sent = infos(messages(spec_of(continuous=1, group_size=2, agents=4), 2)[1])
    assert [info.group_id for info in sent] == [1, 1, 2, 2]
    shared = (sent[0].reward + sent[1].reward) / 2
    assert [info.group_reward for info in sent[:2]] == pytest.approx([shared] * 2)


def test_a_match_between_teams_has_a_winner_and_a_loser():
    last = messages(spec_of(continuous=1, teams=[0, 1], agents=1, episode_length=3), 4)[-1]
    assert sorted(infos(last, f"Agent?team={team}")[0].reward for team in (0, 1)) == [-1, 1]


def camera(package_version=None, name="Camera", shape=(3, 4, 6), **keys):
    sensors = [{"name": name, "shape": list(shape), **keys}]
    spec = spec_of(observations=sensors, continuous=2, package_version=package_version)
    return infos(messages(spec, 1)[0])[0].observations[0]


@pytest.mark.parametrize(
    ("package", "shape", "properties", "axes"),
    [
        ("2.0.1", [4, 6, 3], [2, 2, 1], (0, 1, 2)),
        ("3.0.0-exp.1", [3, 4, 6], [1, 2, 2], (0, 1, 2)),
        ("4.0.0", [3, 4, 6], [1, 2, 2], (0, 1, 2)),
        ("4.0.1", [3, 4, 6], [1, 2, 2], (2, 0, 1)),
    ],
)
def test_each_package_has_its_channel_order(package, shape, properties, axes):
    picture = np.array(Image.open(io.BytesIO(camera(package).compressed_data))) / 255
    raw = camera(package, compressed=False)
    assert (raw.shape[:], raw.dimension_properties[:]) == (shape, properties)
    np.testing.assert_allclose(raw.float_data.data[:], picture.transpose(axes).ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "channels", "pngs", "mapping"),
    [
        ("Camera", 1, 1, []),
        ("Grid", 5, 2, []),
        ("StackingSensor_size2_Camera", 2, 2, [0, 0, 0, 1, 1, 1]),
        ("StackingSensor_size2_Grid", 4, 2, [0, 1, -1, 2, 3, -1]),
    ],
)
def test_pngs_are_rgb_and_only_stacked_ones_are_mapped(name, channels, pngs, mapping):
    sent = camera(name=name, shape=(channels, 4, 6))
    assert sent.compressed_data.count(b"\x89PNG") == pngs
    assert Image.open(io.BytesIO(sent.compressed_data)).mode == "RGB"
    assert sent.compressed_channel_mapping[:] == mapping


class Echo(Task):
    def reset(self):
        return Percept([np.array([self.world.parameter("x", -1), self.world.time_scale])])

    def step(self, continuous, discrete):
        self.world.record("Echo/action", continuous[0])
        return Outcome(self.reset(), 0.0, done=True)


ECHO = Scene.of("Agent", BehaviorSpec((ObservationSpec("Echo", (2,)),), 1), Echo, agents=200)


def echoed(configure):
    parameters = EnvironmentParametersChannel()
    configure(parameters)
    with open_mock(ECHO, side_channels=[parameters]) as environment:
        environment.reset()
        return environment.get_steps(NAME)[0].obs[0][:, 0]


def test_parameters_and_samplers_reach_the_task():
    assert set(echoed(lambda channel: None)) == {-1}
    assert set(echoed(lambda channel: channel.set_float_parameter("x", 2.5))) == {2.5}
    uniform = echoed(lambda channel: channel.set_uniform_sampler_parameters("x", 3, 4, 1))
    assert 3 <= uniform.min() < 3.1 and 3.9 < uniform.max() <= 4
    normal = echoed(lambda channel: channel.set_gaussian_sampler_parameters("x", 10, 2, 1))
    assert (normal.mean(), normal.std()) == pytest.approx((10, 2), abs=0.4)
    ranges = [(0, 1), (10, 13)]
    split = echoed(lambda channel: channel.set_multirangeuniform_sampler_parameters("x", ranges, 1))
    assert not ((split > 1) & (split < 10)).any()
    assert (split >= 10).mean() == pytest.approx(0.75, abs=0.1)


def test_time_scale_goes_in_and_stats_come_out():
    stats, parameters = StatsSideChannel(), EnvironmentParametersChannel()
    parameters.set_float_parameter("x", 3)
    with open_mock(ECHO, side_channels=[stats, parameters]) as environment:
        environment.set_time_scale(7)
        environment.reset()
        assert environment.get_steps(NAME)[0].obs[0][0, 1] == 7
        environment.step()
    recorded = {key: values[0][0] for key, values in stats.get_and_reset_stats().items()}
    assert recorded == {"Echo/action": 0, "Mock/x": 3}


def test_num_areas_multiplies_the_agents():
    with open_mock(spec_of(agents=2), num_areas=3) as environment:
        environment.reset()
        assert environment.get_steps(NAME)[0].agent_id.tolist() == list(range(6))
