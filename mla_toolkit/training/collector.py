"""From an environment's steps to a trainer's trajectories, in arrays all the way.

Where every value is sound, these equal those of stock's agent processor, at a fraction of its cost.
A step that begins or ends in a bad value is cut out, and the steps around it are kept.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from mlagents.trainers.agent_processor import AgentManagerQueue
from mlagents.trainers.behavior_id_utils import get_global_agent_id
from mlagents.trainers.policy import Policy
from mlagents.trainers.stats import StatsReporter
from mlagents.trainers.torch_entities.action_log_probs import LogProbsTuple
from mlagents_envs.base_env import ActionTuple, DecisionSteps, TerminalSteps

from mla_toolkit.learning.policy import QuickPolicy
from mla_toolkit.learning.returns import RECENT_EPISODES
from mla_toolkit.learning.rows import StepShape
from mla_toolkit.learning.value_guard import Faults, ValueGuard
from mla_toolkit.runs import tags
from mla_toolkit.training.open_steps import OpenSteps
from mla_toolkit.training.population import Agent, Arrival, Mate, Population
from mla_toolkit.training.tally import Tally
from mla_toolkit.unity.live.returns import News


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
        self._shape = StepShape.of(policy.behavior_spec)
        self._open = OpenSteps(self._shape, policy.m_size, self._rows_in_use)
        self._populations: defaultdict[int, Population] = defaultdict(Population)  # by worker
        self._lost_endings = 0
        # Their returns, until a trajectory takes them along.
        self._ended_groups: deque[float] = deque(maxlen=RECENT_EPISODES)

    def observe(self, decisions: DecisionSteps, terminals: TerminalSteps, worker: int) -> None:
        """Endings come first: an agent can end one episode and begin the next in one step."""
        population, counts = self._populations[worker], (len(terminals), len(decisions))
        self._guard.count_agents((self.behavior_id, worker), max(counts))
        self._open.reserve(sum(counts))
        messages = [each for each in (terminals, decisions) if len(each)]
        faults = [self._guard.inspect(each, worker) for each in messages]
        self._score(population.returns.observe(decisions, terminals))
        ended: list[Agent] = []
        for steps, found in zip(messages, faults, strict=True):
            ended += self._follow(steps, found, population, worker)
        for agent in ended:
            population.part_with(agent)
        for agent in population.take_vanished(len(decisions)):
            self.policy.remove_memories([agent.name])
            self._cut(agent, agent.mates[-1] if agent.mates else [])
            self._lose_ending(agent)

    def act(self, waiting: Mapping[int, DecisionSteps]) -> dict[int, ActionTuple]:
        """Choose actions for the decisions last observed from each of these workers."""
        while not self.policies.empty():
            self.policy = self.policies.get_nowait()
        if len(waiting) > 1 and not isinstance(self.policy, QuickPolicy):
            return {worker: self.act({worker: waiting[worker]})[worker] for worker in waiting}
        agents = [
            self._populations[worker].agents[agent_id]
            for worker, decisions in waiting.items()
            for agent_id in decisions.agent_id.tolist()
        ]
        decisions = _joined(list(waiting.values()))
        sent = self._choose(decisions, agents, next(iter(waiting)))
        if len(waiting) == 1:
            return dict.fromkeys(waiting, sent)
        ends = np.cumsum([len(each) for each in waiting.values()])[:-1]
        shares = map(ActionTuple, np.split(sent.continuous, ends), np.split(sent.discrete, ends))
        return dict(zip(waiting, shares, strict=True))

    def drop_episodes(self) -> None:
        """Forget the episodes under way. A reset of the environments sends no endings."""
        for population in self._populations.values():
            self.policy.remove_memories([agent.name for agent in population.agents.values()])
        self._populations.clear()

    def _rows_in_use(self) -> Iterator[int]:
        return chain.from_iterable(each.rows_in_use() for each in self._populations.values())

    def _choose(self, decisions: DecisionSteps, agents: list[Agent], worker: int) -> ActionTuple:
        policy, pool, names = self.policy, self._open, [agent.name for agent in agents]
        rows = np.array([agent.rows[-1] for agent in agents])
        if pool.memory is not None:
            pool.memory[rows] = policy.retrieve_memories(names)
        outputs: dict[str, Any]
        if isinstance(policy, QuickPolicy):
            outputs = policy.evaluate(decisions, names)
            policy.save_memories(names, outputs.get("memory_out"))
            if not outputs["usual"]:
                policy.check_nan_action(outputs["action"])
        else:
            choice = policy.get_action(decisions, worker)
            outputs = choice.outputs | {"env_action": choice.env_action}
        action, masks = outputs["action"], decisions.action_mask
        if self._shape.continuous:
            pool.continuous[rows] = action.continuous
        if self._shape.layout.sizes:
            pool.discrete[rows] = action.discrete
            pool.blocked[rows] = False if masks is None else np.concatenate(masks, axis=1)
        if (log_probs := outputs.get("log_probs")) is not None:
            if not isinstance(log_probs, LogProbsTuple):
                log_probs = log_probs.to_log_probs_tuple()
            pool.log_probs[rows] = _side_by_side(log_probs.continuous, log_probs.discrete)
        if "entropy" in outputs:
            entropies = outputs["entropy"].tolist()
            self._stats.add_stat(tags.ENTROPY, sum(entropies) / len(entropies))
        for agent in agents:
            agent.acted = True
        return outputs["env_action"]

    def _score(self, news: News) -> None:
        groups = [group.reward for group in news.ended_groups]
        self._ended_groups += groups
        for episode in news.ended:
            self._tally.returns.add(episode.reward, episode.group_reward, groups)
            groups = []

    def _follow(
        self,
        steps: DecisionSteps | TerminalSteps,
        faults: Faults,
        population: Population,
        worker: int,
    ) -> list[Agent]:
        """Returns the agents that ended."""
        ids, ending = steps.agent_id.tolist(), isinstance(steps, TerminalSteps)
        rows, agents = self._open.add(steps.obs, len(ids)), list(map(population.agents.get, ids))
        arrivals = self._arrivals(steps, faults, agents, rows)
        if any(steps.group_id):
            population.tell_groups(arrivals, steps.group_id, 0 if ending else agents.count(None))
        for arrival in arrivals:
            self._record(arrival, steps, population)
        if ending:
            ended = [population.agents.pop(agent.id) for agent in agents if agent]
            self.policy.remove_memories([agent.name for agent in ended])
            return ended
        for at, agent in enumerate(agents):
            if agent is None:
                name = get_global_agent_id(worker, ids[at])
                # A trainer sums rewards by name until it sees an ending, so a lost one needs a
                # new name.
                episode = f"{name}+{self._lost_endings}" if self._lost_endings else name
                agent = population.admit(ids[at], name, episode)
            if agent.rows[-1:] != rows[at : at + 1]:  # no step led here
                agent.rows = [rows[at]]
            agent.sound, agent.heard = at not in faults.observations, population.appeared
        return []

    def _arrivals(
        self,
        steps: DecisionSteps | TerminalSteps,
        faults: Faults,
        agents: list[Agent | None],
        rows: list[int],
    ) -> list[Arrival]:
        """Those that had acted. Their rewards are written beside their actions."""
        ending = isinstance(steps, TerminalSteps)
        arrivals: list[Arrival] = []
        for at, agent in enumerate(agents):
            if agent and agent.acted:
                outcome: int | None = rows[at]
                if not agent.sound or at in faults.rewards:
                    outcome = None
                elif at in faults.observations:
                    # Nothing follows a true ending, so its reward, often the one that matters,
                    # needs no outcome.
                    outcome = agent.rows[-1] if ending and not steps.interrupted[at] else None
                arrivals.append((agent, at, outcome))
        if arrivals:
            pool, acted = self._open, np.array([agent.rows[-1] for agent, _, _ in arrivals])
            known = slice(None) if len(arrivals) == len(agents) else [at for _, at, _ in arrivals]
            own, shared = steps.reward[known], steps.group_reward[known]
            pool.own_reward[acted], pool.group_reward[acted], pool.ended[acted] = (
                own,
                shared,
                ending,
            )
            self._tally.steps += len(arrivals)
            self._tally.rewarded = self._tally.rewarded or bool(own.any() or shared.any())
        return arrivals

    def _record(
        self, arrival: Arrival, steps: DecisionSteps | TerminalSteps, population: Population
    ) -> None:
        agent, at, outcome = arrival
        ending = isinstance(steps, TerminalSteps)
        mates: Sequence[Mate] = ()
        if steps.group_id[at]:
            mates = population.mates_of(agent)
            agent.group_part += float(steps.group_reward[at])
        if outcome is None:
            self._cut(agent, [mate.row for mate in mates])
            if ending:
                self._lose_ending(agent)
        else:
            if mates or agent.mates:
                agent.add_mates([mate.row for mate in mates])
            agent.rows.append(outcome)
            if ending or len(agent.rows) > self._time_horizon:
                done = ending and not steps.interrupted[at]
                self._hand_over(agent, [mate.outcome for mate in mates], ending, done)
        if not ending:
            agent.length += 1
            if agent.length > self._tally.longest_episode:
                self._tally.longest_episode = agent.length
            return
        self._stats.add_stat(tags.EPISODE_LENGTH, agent.length)
        self._stats.add_stat(tags.TIME_LIMIT, float(steps.interrupted[at]))
        if not steps.interrupted[at]:
            self._tally.results[int(np.sign(steps.reward[at] + steps.group_reward[at]))] += 1

    def _cut(self, agent: Agent, mates: list[int]) -> None:
        """End its trajectory as at the time horizon, in the last state that it is known in."""
        if len(agent.rows) > 1:
            self._hand_over(agent, mates, ended=False, done=False)

    def _hand_over(self, agent: Agent, mates: list[int], ended: bool, done: bool) -> None:
        if mates or agent.mates:
            agent.add_mates(mates)
        rollout = self._open.rollout(agent.rows, agent.mates, ended, bool(done))
        if ended:
            rollout.group_part, rollout.group_returns = agent.group_part, list(self._ended_groups)
            self._ended_groups.clear()
        layout = self._shape.layout
        self.trajectories.put(rollout.as_trajectory(agent.episode, self.behavior_id, layout))
        agent.rows, agent.mates = agent.rows[-1:], []
        self._tally.trajectories += 1

    def _lose_ending(self, agent: Agent) -> None:
        self._lost_endings += 1
        self._on_vanishing(agent.episode)


def _side_by_side(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.size and right.size:
        return np.concatenate([left, right], axis=1)
    return left if left.size else right


def _joined(parts: list[DecisionSteps]) -> DecisionSteps:
    """As far as a policy reads them."""
    if len(parts) == 1:
        return parts[0]

    def columns(lists: list[list[np.ndarray]]) -> list[np.ndarray]:
        return [np.concatenate(each) for each in zip(*lists, strict=True)]

    masks = parts[0].action_mask and columns([part.action_mask for part in parts])
    ids = np.concatenate([part.agent_id for part in parts])
    return DecisionSteps(columns([part.obs for part in parts]), None, ids, masks, None, None)
