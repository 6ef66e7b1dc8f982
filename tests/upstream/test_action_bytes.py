import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from mlagents_envs.communicator_objects.unity_rl_input_pb2 import UnityRLInputProto

from mla_toolkit.upstream.action_bytes import action_bytes


@given(st.integers(1, 3), st.sampled_from([0, 1, 40]), st.lists(st.integers(-(2**31), 2**31 - 1)))
def test_they_are_the_message_that_protobuf_would_build(agents, count, choices):
    continuous = np.random.default_rng(0).standard_normal((agents, count), dtype=np.float32)
    discrete = np.array([choices] * agents, np.int32)
    expected, got = (UnityRLInputProto.ListAgentActionProto() for _ in range(2))
    for row in continuous.tolist():
        expected.value.add(
            continuous_actions=row,
            discrete_actions=choices,
            vector_actions_deprecated=row + choices,
        )
    got.MergeFromString(action_bytes(continuous, discrete))
    assert got.SerializeToString() == expected.SerializeToString()
