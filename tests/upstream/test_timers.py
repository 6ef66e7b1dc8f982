import pytest
from mlagents_envs.timers import get_timer_root, hierarchical_timer

from mla_toolkit.upstream.run_state import fresh_run_state
from mla_toolkit.upstream.timers import Timer


def test_ours_and_stocks_nest_in_one_tree_through_errors_too():
    with fresh_run_state():
        for _ in range(2):
            with pytest.raises(KeyError), Timer("a"), hierarchical_timer("b"), Timer("c"):
                raise KeyError
        ((name, outer),) = get_timer_root().children.items()
        inner = outer.children["b"].children["c"]
        assert (name, outer.count, inner.count) == ("a", 2, 2)
        assert outer.total > inner.total > 0
