"""From an environment's steps to a trainer's trajectories.

Where every value is sound, these equal those of stock's agent processor, at a fraction of its cost.
A step that begins or ends in a bad value is cut out, and the steps around it are kept.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from mlagents.trainers.agent_processor import AgentManagerQueue
from mlagents.trainers.behavior_id_utils import get_global_agent_id
from mlagents.trainers.policy import Policy
from mlagents.trainers.stats import StatsReporter
from mlagents.trainers.torch_entities.action_log_probs import LogProbsTuple
from mlagents.trainers.trajectory import AgentExperience, AgentStatus
from mlagents_envs.base_env import ActionTuple, DecisionSteps, TerminalSteps

from mla_toolkit.learning.returns import RECENT_EPISODES, ScoredTrajectory
from mla_toolkit.learning.value_guard import ValueGuard
from mla_toolkit.training.groups import Group, Mate
from mla_toolkit.training.tally import Tally
from mla_toolkit.unity.live.returns import News, Returns

Observation = list[np.ndarray]  # one array for each sensor

FORGOTTEN_AFTER = 10_000  # new agents; one that was silent for so long has been destroyed


@dataclass(slots=True)
class _Agent:
    name: str  # as the policy knows it
    episode: str  # as the trainer does
    number: int  # how many agents had appeared with it
    heard: int  # and how many when it last spoke
    observation: Observation
    sound: bool  # whether that observation had no bad value
    action: ActionTuple | None = None  # the answer to it, with what follows
    log_probs: LogProbsTuple | None = None
    mask: list[np.ndarray] | None = None
    memory: np.ndarray | None = None
    experiences: list[AgentExperience] = field(default_factory=list)
    length: int = 0
    group: int = 0
    group_part: float = 0.0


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


@dataclass
class _World:
    """One environment's agents of this team."""

    agents: dict[int, _Agent] = field(default_factory=dict)  # by id
    groups: defaultdict[int, Group] = field(default_factory=lambda: defaultdict(Group))
    returns: Returns = field(default_factory=Returns)
    appeared: int = 0
    next_sweep: int = 0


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
        on_vanishing: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`on_vanishing` gets the agents whose episodes the trainer will never see end."""
        self.behavior_id = behavior_id
        self.policy = policy
        self.trajectories = AgentManagerQueue(behavior_id)
        self.policies = AgentManagerQueue(behavior_id)
        self._time_horizon = time_horizon
        self._stats = stats
        self._guard = guard
        self._tally = tally
        self._on_vanishing = on_vanishing
        self._worlds: defaultdict[int, _World] = defaultdict(_World)  # by worker
        self._lost_endings = 0
        # Their returns, until a trajectory takes them along.
        self._ended_groups: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._no_previous_action = policy.make_empty_previous_action(1)[0]  # nothing reads it

    def observe(self, decisions: DecisionSteps, terminals: TerminalSteps, worker: int) -> None:
        """Endings come first: an agent can end one episode and begin the next in one step."""
        world = self._worlds[worker]
        self._guard.count_agents((self.behavior_id, worker), max(len(decisions), len(terminals)))
        endings, requests = self._arrivals(terminals, worker), self._arrivals(decisions, worker)
        self._score(world.returns.observe(decisions, terminals))
        ended = self._follow(endings, world, worker)
        self._follow(requests, world, worker)
        for agent_id, agent in ended.items():
            if group := world.groups.get(agent.group):
                self._lose_mates(group.outlived_by(agent.number), world)
                _leave(world, agent.group, agent_id)
        if world.appeared >= world.next_sweep:
            self._sweep(world, len(decisions))

    def act(self, decisions: DecisionSteps, worker: int) -> ActionTuple:
        """Choose actions for the decisions last observed from that worker."""
        while not self.policies.empty():
            self.policy = self.policies.get_nowait()
        agents = [self._worlds[worker].agents[agent_id] for agent_id in decisions.agent_id.tolist()]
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
        for world in self._worlds.values():
            self.policy.remove_memories([agent.name for agent in world.agents.values()])
        self._worlds.clear()

    def _arrivals(self, steps: DecisionSteps | TerminalSteps, worker: int) -> list[_Arrival]:
        if not len(steps):
            return []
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

    def _score(self, news: News) -> None:
        groups = [group.reward for group in news.ended_groups]
        self._ended_groups += groups
        for episode in news.ended:
            self._tally.returns.add(episode.reward, episode.group_reward, groups)
            groups = []

    def _follow(self, arrivals: list[_Arrival], world: _World, worker: int) -> dict[int, _Agent]:
        """Returns the agents that ended."""
        agents, ended = world.agents, {}
        if members := [each for each in arrivals if each.group > 0 and each.id in agents]:
            newcomers = sum(not (each.done or each.id in agents) for each in arrivals)
            self._tell_groups(members, world, world.appeared + newcomers)
        for arrival in arrivals:
            agent = agents.get(arrival.id)
            if agent is None:
                if not arrival.done:
                    self._admit(arrival, world, worker)
                continue
            if agent.action is not None:
                self._record_step(agent, arrival, world)
            if arrival.done:
                ended[arrival.id] = agents.pop(arrival.id)
                self.policy.remove_memories([agent.name])
            else:
                agent.observation, agent.sound = arrival.observation, arrival.sound_observation
                agent.heard = world.appeared
        return ended

    def _admit(self, arrival: _Arrival, world: _World, worker: int) -> None:
        name = get_global_agent_id(worker, arrival.id)
        # A trainer sums rewards by name until it sees an ending, so a lost one needs a new name.
        episode = f"{name}+{self._lost_endings}" if self._lost_endings else name
        world.appeared = number = world.appeared + 1
        seen = arrival.observation, arrival.sound_observation
        world.agents[arrival.id] = _Agent(name, episode, number, number, *seen)

    def _record_step(self, agent: _Agent, arrival: _Arrival, world: _World) -> None:
        group = world.groups.get(arrival.group)
        mates = [m for id_, m in group.mates.items() if id_ != arrival.id] if group else []
        outcome = _outcome(agent, arrival)
        agent.group_part += float(arrival.group_reward)
        if outcome is not None:
            agent.experiences.append(self._experience(agent, arrival, mates))
            if arrival.done or len(agent.experiences) >= self._time_horizon:
                self._hand_over(agent, outcome, [mate.observation for mate in mates])
        else:
            if agent.experiences:  # these end as at the time horizon, in the last sound state
                self._hand_over(agent, agent.observation, [mate.status.obs for mate in mates])
            if arrival.done:
                self._lose_ending(agent)
        self._count(agent, arrival)

    def _experience(self, agent: _Agent, arrival: _Arrival, mates: list[Mate]) -> AgentExperience:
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
        trajectory = ScoredTrajectory(
            agent.experiences, outcome, mates, agent.episode, self.behavior_id
        )
        if trajectory.done_reached:
            trajectory.group_part = agent.group_part
            trajectory.group_returns = list(self._ended_groups)
            self._ended_groups.clear()
        self.trajectories.put(trajectory)
        agent.experiences = []
        self._tally.trajectories += 1

    def _lose_ending(self, agent: _Agent) -> None:
        self._lost_endings += 1
        self._on_vanishing(agent.episode)

    def _count(self, agent: _Agent, arrival: _Arrival) -> None:
        tally = self._tally
        tally.steps += 1
        if arrival.reward or arrival.group_reward:
            tally.rewarded = True
        if not arrival.done:
            agent.length += 1
            tally.longest_episode = max(tally.longest_episode, agent.length)
            return
        self._stats.add_stat("Environment/Episode Length", agent.length)
        if not arrival.interrupted:
            tally.results[int(np.sign(arrival.reward + arrival.group_reward))] += 1

    def _tell_groups(self, members: list[_Arrival], world: _World, heard: int) -> None:
        joining = set()
        for arrival in members:
            agent = world.agents[arrival.id]
            outcome = _outcome(agent, arrival)
            if agent.group != arrival.group or outcome is None:
                _leave(world, agent.group, arrival.id)
            if outcome is None or agent.action is None:
                continue
            group = world.groups[arrival.group]
            if agent.group != arrival.group:
                agent.group, group.joined = arrival.group, group.joined + 1
                joining.add(arrival.group)
            status = AgentStatus(agent.observation, arrival.reward, agent.action, arrival.done)
            group.mates[arrival.id] = Mate(status, outcome, heard, group.joined)
        speaking = Counter(arrival.group for arrival in members) if joining else Counter()
        for number in joining & world.groups.keys():
            self._lose_mates(world.groups[number].displaced(speaking[number]), world)

    def _lose_mates(self, silent: list[int], world: _World) -> None:
        """They are members again if they do speak."""
        for agent_id in silent:
            if agent := world.agents.get(agent_id):
                _leave(world, agent.group, agent_id)

    def _sweep(self, world: _World, speaking: int) -> None:
        patience = max(FORGOTTEN_AFTER, 2 * speaking)
        world.next_sweep = world.appeared + patience // 4
        for agent_id, agent in list(world.agents.items()):
            if agent.heard < world.appeared - patience:
                del world.agents[agent_id]
                _leave(world, agent.group, agent_id)
                world.returns.forget(agent_id)
                self.policy.remove_memories([agent.name])
                if agent.experiences:
                    last = agent.experiences[-1].group_status
                    self._hand_over(agent, agent.observation, [mate.obs for mate in last])
                self._lose_ending(agent)


def _leave(world: _World, number: int, agent_id: int) -> None:
    if group := world.groups.get(number):
        group.mates.pop(agent_id, None)
        if not group.mates:
            del world.groups[number]


def _outcome(agent: _Agent, arrival: _Arrival) -> Observation | None:
    """Where the agent's action led, or None if the step cannot be learned from."""
    if not (agent.sound and arrival.sound_reward):
        return None
    if arrival.sound_observation:
        return arrival.observation
    # Nothing follows a true ending, so its reward, often the one that matters, needs no outcome.
    return agent.observation if arrival.done and not arrival.interrupted else None
