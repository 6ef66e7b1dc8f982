import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mla_toolkit.unity.live.returns import Returns


def steps(*rows):
    """Each row is an agent id, a reward, and perhaps a group id and a group reward."""
    table = np.array([(*row, 0, 0)[:4] for row in rows], float).reshape(-1, 4)
    ids, groups = table[:, 0].astype(int), table[:, 2].astype(int).tolist()
    return SimpleNamespace(
        agent_id=ids, reward=table[:, 1], group_id=groups, group_reward=table[:, 3]
    )


def test_an_episode_has_all_that_the_game_gave_it():
    returns = Returns()
    assert not returns.observe(steps((1, 0.5)), steps((2, 9))).ended  # 2 never decided
    returns.observe(steps((1, math.nan)), steps())
    news = returns.observe(steps((1, 0)), steps((1, -2)))
    (episode,) = news.ended
    assert (episode.reward, episode.decisions, episode.last_reward) == (-1.5, 2, -2)
    assert episode.whole and len(news.started) == 1


def test_only_episodes_that_a_reset_began_are_not_whole():
    returns = Returns()
    returns.observe(steps((1, 0), (2, 0), (3, 0)), steps())
    returns.reset()
    first = returns.observe(steps((1, 1), (2, 0)), steps((2, 1))).started
    later = returns.observe(steps((1, 0), (3, 0), (4, 0)), steps((1, 1))).started
    wholeness = [(episode.agent, episode.whole) for episode in first + later]
    assert wholeness == [(1, False), (2, True), (1, True), (3, False), (4, True)]


@given(st.lists(st.tuples(st.integers(-3, 3), st.sampled_from(["", "join", "leave"])), max_size=12))
def test_a_group_earns_its_return_once_whoever_comes_and_goes(script):
    returns, members, next_id = Returns(), [0, 1], 2
    returns.observe(steps(*((agent, 0, 1, 0) for agent in members)), steps())
    for reward, event in script:
        leaving = [members.pop(0)] if event == "leave" and len(members) > 1 else []
        deciding = [(agent, 0, 1, reward) for agent in members]
        if event == "join":
            deciding.insert(0, (next_id, 0, 1, 0))
            members.append(next_id)
            next_id += 1
        news = returns.observe(steps(*deciding), steps(*((at, 0, 1, reward) for at in leaving)))
        assert not news.ended_groups
    news = returns.observe(steps((0, 0, 1, 0)), steps(*((agent, 0, 1, 10) for agent in members)))
    assert [group.reward for group in news.ended_groups] == [sum(r for r, _ in script) + 10]


def test_members_that_report_at_different_steps():
    returns = Returns()
    returns.observe(steps((0, 0, 1, 0), (1, 0, 1, 0)), steps())
    returns.observe(steps((0, 0, 1, 3)), steps())
    returns.observe(steps((1, 0, 1, 4)), steps())
    (group,) = returns.observe(steps(), steps((1, 0, 1, 1), (0, 0, 1, 2))).ended_groups
    assert group.reward == 5


@pytest.mark.parametrize("vanishes", [True, False])
def test_a_member_that_is_gone_does_not_keep_its_group_open(vanishes):
    returns = Returns()
    returns.observe(steps((0, 0, 1, 0), (1, 0, 1, 0)), steps())
    if vanishes:
        returns.forget(0)
    else:
        returns.observe(steps((0, 0, 0, 0)), steps())  # unregistered
    (group,) = returns.observe(steps(), steps((1, 0, 1, 7))).ended_groups
    assert group.reward == 7
