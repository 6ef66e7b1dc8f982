"""Playing random legal actions, and noting everything that comes back."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from mlagents_envs.base_env import ActionSpec, ActionTuple, DecisionSteps
from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto

from mla_toolkit.specs import split_team
from mla_toolkit.unity.advice import NO_DECISIONS_HELP
from mla_toolkit.unity.live.connection import TRAINING_TIME_SCALE, Connection
from mla_toolkit.unity.live.link import Link
from mla_toolkit.unity.live.player_errors import PlayerSilent, PlayerThrows
from mla_toolkit.unity.live.probe_facts import Probe, Trouble
from mla_toolkit.unity.live.progress import progress_bar
from mla_toolkit.unity.live.returns import Returns
from mla_toolkit.unity.live.steps import StepReader
from mla_toolkit.unity.live.tally import BehaviorTally
from mla_toolkit.upstream.environment import Steps


def random_legal_actions(
    actions: ActionSpec, decisions: DecisionSteps, rng: np.random.Generator
) -> ActionTuple:
    agents = len(decisions)
    discrete = np.zeros((agents, actions.discrete_size), dtype=np.int32)
    for branch, blocked in enumerate(decisions.action_mask or ()):
        if blocked.size:
            discrete[:, branch] = (rng.random(blocked.shape) - blocked).argmax(axis=1)
    return ActionTuple(rng.uniform(-1, 1, (agents, actions.continuous_size)), discrete)


def run_probe(link: Link, steps: int, seed: int = 0) -> Probe:
    """Play `steps` steps, then close the link."""
    with _Prober(link, seed) as prober:
        prober.set_time_scale(TRAINING_TIME_SCALE)
        with progress_bar(f"Playing {steps} steps of random actions", steps) as show:
            prober.reset()
            try:
                for done in range(1, steps + 1):
                    prober.play_step()
                    show(done)
            except PlayerThrows:
                return prober.summary(stuck=True)
        return prober.summary(stuck=False)


class _Prober(Connection):
    """Counts what would stop a trainer, and plays on."""

    def __init__(self, link: Link, seed: int) -> None:
        super().__init__(link, seed, upright_images=True)
        self._rng = np.random.default_rng([seed % 2**32, 2])
        self._tallies: dict[str, BehaviorTally] = {}
        self._tally_of: dict[str, BehaviorTally] = {}  # by name with team
        self._returns: defaultdict[str, Returns] = defaultdict(Returns)

    def play_step(self) -> None:
        for name, spec in self.behavior_specs.items():
            decisions, _ = self.get_steps(name)
            self.set_actions(name, random_legal_actions(spec.action_spec, decisions, self._rng))
        self.step()

    def decode(self, reader: StepReader, infos: Sequence[AgentInfoProto]) -> Steps:
        if reader.name not in self._tally_of:
            self._tally_of[reader.name] = self._find_tally(reader)
        decisions, terminals = reader.read(infos, observations=False)
        if infos:
            tally = self._tally_of[reader.name]
            tally.add(infos, decisions.action_mask or (), self.step_number)
            news = self._returns[reader.name].observe(decisions, terminals)
            interrupted = set(terminals.agent_id[terminals.interrupted].tolist())
            tally.add_endings(news, interrupted, split_team(reader.name)[1])
        return decisions, terminals

    def read_side_channels(self, data: bytes) -> None:
        """A game's own channels have their listeners in its own trainer, not here."""

    def summary(self, stuck: bool) -> Probe:
        log = self.link.log
        log.look(settled=True)
        facts = {
            key: tally.facts(self.aborted_steps.get(key, Trouble()))
            for key, tally in self._tallies.items()
        }
        if not (stuck or any(each.decisions for each in facts.values())):
            raise PlayerSilent(
                f"{self.link.player} connected, but no agent asked for a decision in"
                f" {self.step_number} steps.",
                NO_DECISIONS_HELP,
                quote=self.link.log_tail(),
            )
        behaviors = {
            name: replace(each, forced_share=facts[name].forced_share, grouped=bool(each.grouped))
            for name, each in self.behaviors().items()
        }
        samples = {name: self._tallies[name].sample.arrays() for name in behaviors}
        return Probe(
            self.step_number,
            self.package_version,
            behaviors,
            facts,
            {name: arrays for name, arrays in samples.items() if arrays},
            self.link.largest_message,
            log.text(),
            dict(log.complaints),
            stuck,
        )

    def _find_tally(self, reader: StepReader) -> BehaviorTally:
        key, _ = split_team(reader.name)
        if known := self._tallies.get(key):
            if known.reader.spec.sizes == reader.spec.sizes:
                return known
            key = reader.name
        self._tallies[key] = BehaviorTally(reader, self.step_number, self._rng)
        return self._tallies[key]
