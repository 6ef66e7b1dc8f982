"""The members of each group, as POCA's critic is to see them."""

from typing import NamedTuple

import numpy as np
from mlagents.trainers.trajectory import AgentStatus

MOST_SILENT_MATES = 16


class Mate(NamedTuple):
    status: AgentStatus
    observation: list[np.ndarray]  # where its action led
    heard: int  # how many agents had appeared when it last spoke
    joined: int  # how many members its group had ever had by then


class Group:
    """Unity may destroy a member without a last message. Its mates must not see it for ever."""

    def __init__(self) -> None:
        self.mates: dict[int, Mate] = {}  # by agent id, in the order of joining
        self.joined = 0

    def outlived_by(self, appeared: int) -> list[int]:
        """The members that were silent all through the life of the agent with that number."""
        return [agent for agent, mate in self.mates.items() if mate.heard < appeared]

    def displaced(self, speaking: int) -> list[int]:
        """The members that were silent while more joined than the group has room for."""
        since = self.joined - max(MOST_SILENT_MATES, 2 * speaking)
        return [agent for agent, mate in self.mates.items() if mate.joined < since]
