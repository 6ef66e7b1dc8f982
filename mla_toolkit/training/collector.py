"""From an environment's steps to a trainer's trajectories.

Where every value is sound, these equal those of stock's agent processor, at a fraction of its cost.
A step that begins or ends in a bad value is cut out, and the steps around it are kept.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from mlagents.trainers.agent_processor import AgentManagerQueue
from mlagents.trainers.behavior_id_utils import get_global_agent_id
from mlagents.trainers.policy import Policy
from mlagents.trainers.stats import StatsReporter
from mlagents.trainers.torch_entities.action_log_probs import LogProbsTuple
from mlagents.trainers.trajectory import AgentExperience, AgentStatus, Trajectory
from mlagents_envs.base_env import ActionTuple, DecisionSteps, TerminalSteps

from mla_toolkit.learning.value_guard import ValueGuard
from mla_toolkit.training.tally import Tally

Observation = list[np.ndarray]  # one array for each sensor


@dataclass(slots=True)
class _Agent:
    name: str  # as the policy knows it
    observation: Observation
    sound: bool  # whether that observation had no bad value
    action: ActionTuple | None = None  # the answer to it, with what follows
    log_probs: LogProbsTuple | None = None
    mask: list[np.ndarray] | None = None
    memory: np.ndarray | None = None
    experiences: list[AgentExperience] = field(default_factory=list)
    length: int = 0
    episode_return: float = 0.0


class _Arrival(NamedTuple):
    """What the environment says of one agent."""

    id: int
    observation: Observation
    reward: float
    group: int
    group_reward: float
    done: bool
    interrupted: bool
    sound_observation: bool
    sound_reward: bool


class _Mate(NamedTuple):
    status: AgentStatus
    observation: Observation  # where its action led


class Collector:
    """Acts for one team of one behavior, in every environment, and queues its trajectories."""

    def __init__(
        self,
        behavior_id: str,
        policy: Policy,
        time_horizon: int,
        stats: StatsReporter,
        guard: ValueGuard,
        tally: Tally,
    ) -> None:
        self.behavior_id = behavior_id
        self.policy = policy
        self.trajectories = AgentManagerQueue(behavior_id)
        self.policies = AgentManagerQueue(behavior_id)
        self._time_horizon = time_horizon
        self._stats = stats
        self._guard = guard
        self._tally = tally
        self._agents: defaultdict[int, dict[int, _Agent]] = defaultdict(dict)  # by worker and id
        self._groups: defaultdict[tuple[int, int], dict[int, _Mate]] = defaultdict(dict)
        self._lost_endings: Counter[str] = Counter()
        self._no_previous_action = policy.make_empty_previous_action(1)[0]  # nothing reads it

    def observe(self, decisions: DecisionSteps, terminals: TerminalSteps, worker: int) -> None:
        """Endings come first: an agent can end one episode and begin the next in one step."""
        if len(terminals):
            self._follow(self._arrivals(terminals, worker), worker)
        if len(decisions):
            self._follow(self._arrivals(decisions, worker), worker)
        if self._groups:
            for agent_id in terminals.agent_id.tolist():
                self._leave_groups(agent_id, worker)

    def act(self, decisions: DecisionSteps, worker: int) -> ActionTuple:
        """Choose actions for the decisions last observed from that worker."""
        while not self.policies.empty():
            self.policy = self.policies.get_nowait()
        agents = [self._agents[worker][agent_id] for agent_id in decisions.agent_id.tolist()]
        if self.policy.use_recurrent:
            memories = self.policy.retrieve_memories([agent.name for agent in agents])
            for agent, memory in zip(agents, memories, strict=True):
                agent.memory = memory
        choice = self.policy.get_action(decisions, worker)
        actions, log_probs = choice.outputs["action"], choice.outputs.get("log_probs")
        if log_probs is not None and not isinstance(log_probs, LogProbsTuple):
            log_probs = log_probs.to_log_probs_tuple()
        masks = decisions.action_mask
        for row, agent in enumerate(agents):
            agent.action = ActionTuple(actions.continuous[row], actions.discrete[row])
            agent.mask = None if masks is None else [branch[row] for branch in masks]
            if log_probs is not None:
                agent.log_probs = LogProbsTuple(log_probs.continuous[row], log_probs.discrete[row])
        if "entropy" in choice.outputs:
            entropies = choice.outputs["entropy"].tolist()
            self._stats.add_stat("Policy/Entropy", sum(entropies) / len(entropies))
        return choice.env_action

    def drop_episodes(self) -> None:
        """Forget the episodes under way. A reset of the environments sends no endings."""
        for agents in self._agents.values():
            self.policy.remove_memories([agent.name for agent in agents.values()])
        self._agents.clear()
        self._groups.clear()

    def _arrivals(self, steps: DecisionSteps | TerminalSteps, worker: int) -> list[_Arrival]:
        faults = self._guard.inspect(steps, worker)
        done = isinstance(steps, TerminalSteps)
        return [
            _Arrival(
                agent_id,
                [values[row] for values in steps.obs],
                steps.reward[row],
                steps.group_id[row],
                steps.group_reward[row],
                done,
                done and steps.interrupted[row],
                row not in faults.observations,
                row not in faults.rewards,
            )
            for row, agent_id in enumerate(steps.agent_id.tolist())
        ]

    def _follow(self, arrivals: list[_Arrival], worker: int) -> None:
        agents = self._agents[worker]
        for arrival in arrivals:
            if arrival.group > 0 and arrival.id in agents:
                self._tell_group(agents[arrival.id], arrival, worker)
        for arrival in arrivals:
            agent = agents.get(arrival.id)
            if agent is None:
                if not arrival.done:
                    name = get_global_agent_id(worker, arrival.id)
                    agents[arrival.id] = _Agent(
                        name, arrival.observation, arrival.sound_observation
                    )
                continue
            if agent.action is not None:
                self._record_step(agent, arrival, worker)
            if arrival.done:
                self.policy.remove_memories([agents.pop(arrival.id).name])
            else:
                agent.observation, agent.sound = arrival.observation, arrival.sound_observation

    def _record_step(self, agent: _Agent, arrival: _Arrival, worker: int) -> None:
        group = self._groups.get((worker, arrival.group), {}) if arrival.group > 0 else {}
        mates = [mate for mate_id, mate in group.items() if mate_id != arrival.id]
        outcome = _outcome(agent, arrival)
        if outcome is not None:
            agent.experiences.append(self._experience(agent, arrival, mates))
            if arrival.done or len(agent.experiences) >= self._time_horizon:
                self._hand_over(agent, outcome, [mate.observation for mate in mates])
        else:
            if agent.experiences:  # these end as at the time horizon, in the last sound state
                self._hand_over(agent, agent.observation, [mate.status.obs for mate in mates])
            self._lost_endings[agent.name] += arrival.done
        self._count(agent, arrival)

    def _experience(self, agent: _Agent, arrival: _Arrival, mates: list[_Mate]) -> AgentExperience:
        return AgentExperience(
            obs=agent.observation,
            reward=arrival.reward,
            done=arrival.done,
            action=agent.action,
            action_probs=agent.log_probs,
            action_mask=agent.mask,
            prev_action=self._no_previous_action,
            interrupted=arrival.interrupted,
            memory=agent.memory,
            group_status=[mate.status for mate in mates],
            group_reward=arrival.group_reward,
        )

    def _hand_over(self, agent: _Agent, outcome: Observation, mates: list[Observation]) -> None:
        # A trainer sums rewards by name until it sees an ending, so a lost one needs a new name.
        lost = self._lost_endings.get(agent.name)
        name = f"{agent.name}+{lost}" if lost else agent.name
        self.trajectories.put(Trajectory(agent.experiences, outcome, mates, name, self.behavior_id))
        agent.experiences = []
        self._tally.trajectories += 1

    def _count(self, agent: _Agent, arrival: _Arrival) -> None:
        tally = self._tally
        tally.steps += 1
        if arrival.sound_reward and (arrival.reward or arrival.group_reward):
            tally.rewarded = True
            agent.episode_return += float(arrival.reward) + float(arrival.group_reward)
        if arrival.done:
            tally.returns.append(agent.episode_return)
            self._stats.add_stat("Environment/Episode Length", agent.length)
        else:
            agent.length += 1
            tally.longest_episode = max(tally.longest_episode, agent.length)

    def _tell_group(self, agent: _Agent, arrival: _Arrival, worker: int) -> None:
        outcome = _outcome(agent, arrival)
        if outcome is None or agent.action is None:
            self._leave_groups(arrival.id, worker)
        else:
            status = AgentStatus(agent.observation, arrival.reward, agent.action, arrival.done)
            self._groups[worker, arrival.group][arrival.id] = _Mate(status, outcome)

    def _leave_groups(self, agent_id: int, worker: int) -> None:
        for key, group in list(self._groups.items()):
            if key[0] == worker:
                group.pop(agent_id, None)
                if not group:
                    del self._groups[key]


def _outcome(agent: _Agent, arrival: _Arrival) -> Observation | None:
    """Where the agent's action led, or None if the step cannot be learned from."""
    if not (agent.sound and arrival.sound_reward):
        return None
    if arrival.sound_observation:
        return arrival.observation
    # Nothing follows a true ending, so its reward, often the one that matters, needs no outcome.
    return agent.observation if arrival.done and not arrival.interrupted else None
