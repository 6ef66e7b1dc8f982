"""Steps that an exception cut short in C#.

Agents ahead of the one that threw have queued their decisions, and queue them again at the next
step. So they come twice in one message, and Unity expects an action for each entry.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto


class Merged(NamedTuple):
    infos: list[AgentInfoProto]  # with each agent's newest decision only
    action_rows: list[int]  # for each decision that was sent, the one of `infos` that answers it
    first_agent: int  # that came twice


def merge_repeats(infos: Sequence[AgentInfoProto]) -> Merged | None:
    """None if no agent asks twice. A dropped entry's rewards pass to that agent's next entry."""
    asked = [info.id for info in infos if not info.done]
    if len(set(asked)) == len(asked):
        return None
    newest = {info.id: at for at, info in enumerate(infos) if not info.done}
    kept: list[AgentInfoProto] = []
    dropped: dict[int, AgentInfoProto] = {}
    for at, info in enumerate(infos):
        if earlier := dropped.pop(info.id, None):
            info.reward += earlier.reward
            info.group_reward += earlier.group_reward
        if info.done or at == newest[info.id]:
            kept.append(info)
        else:
            dropped[info.id] = info
    row_of = {info.id: row for row, info in enumerate(each for each in kept if not each.done)}
    first = next(info.id for at, info in enumerate(infos) if not info.done and at < newest[info.id])
    return Merged(kept, [row_of[agent] for agent in asked], first)
