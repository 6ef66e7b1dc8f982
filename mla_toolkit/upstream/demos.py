"""The two functions with which stock's demo loader decodes a step, opened up.

It takes every image for (C, H, W), in that order. So it fails on demos from Unity package 2.x, and
clones from scrambled pictures where the package is 3.0 to 4.0.0.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from mlagents.trainers import demo_loader
from mlagents_envs.base_env import BehaviorSpec
from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto

from mla_toolkit.upstream.environment import Steps


@contextlib.contextmanager
def demos_decoded_by(
    read_spec: Callable[[BrainParametersProto, AgentInfoProto], BehaviorSpec],
    read_steps: Callable[[Sequence[AgentInfoProto], BehaviorSpec], Steps],
) -> Iterator[None]:
    stock = demo_loader.behavior_spec_from_proto, demo_loader.steps_from_proto
    demo_loader.behavior_spec_from_proto, demo_loader.steps_from_proto = read_spec, read_steps
    try:
        yield
    finally:
        demo_loader.behavior_spec_from_proto, demo_loader.steps_from_proto = stock
