"""These fail if mlagents-envs moves the private methods that `OpenEnvironment` overrides."""

import inspect
import logging

import numpy as np
import pytest
from mlagents_envs import environment
from mlagents_envs.base_env import ActionTuple

from mla_toolkit.mock.environment import open_mock
from mla_toolkit.upstream.environment import OpenEnvironment


@pytest.mark.parametrize(
    "name", ["_get_communicator", "_update_behavior_specs", "_update_state", "_generate_step_input"]
)
def test_stock_still_calls_what_we_override(name):
    assert name in vars(OpenEnvironment)
    assert f"self.{name}(" in inspect.getsource(environment.UnityEnvironment)


@pytest.mark.parametrize("side_channel", [True, False])
@pytest.mark.parametrize("asked", [True, False])
def test_actions_are_sent_as_stock_sends_them(asked, side_channel):
    with open_mock("hybrid") as mock:
        mock.reset()
        values = np.arange(4).reshape(4, 1)
        actions = {"Agent?team=0": ActionTuple(values / 7, values % 3)} if asked else {}
        if side_channel:
            mock.set_time_scale(3)
        stock = environment.UnityEnvironment._generate_step_input(mock, actions)
        if side_channel:
            mock.set_time_scale(3)
        ours = type(stock).FromString(mock._generate_step_input(actions))
        assert ours == stock and ours.HasField("rl_input")  # without it, Unity would quit


def test_nobody_is_told_to_press_play_for_a_mock(caplog):
    with caplog.at_level(logging.INFO, environment.logger.name):
        open_mock("hybrid").close()
    assert "Connected to Unity" in caplog.text and "Play" not in caplog.text
