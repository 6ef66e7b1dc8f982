"""Playing random legal actions, and noting everything that comes back."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from mlagents_envs.base_env import ActionSpec, ActionTuple, DecisionSteps
from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto

from mla_toolkit.specs import split_team
from mla_toolkit.unity.advice import NO_DECISIONS_HELP
from mla_toolkit.unity.live.connection import TRAINING_TIME_SCALE, Connection
from mla_toolkit.unity.live.link import Link
from mla_toolkit.unity.live.player_errors import PlayerSilent
from mla_toolkit.unity.live.probe_facts import Probe
from mla_toolkit.unity.live.progress import progress_bar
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
            for done in range(1, steps + 1):
                prober.play_step()
                show(done)
        return prober.summary()


class _Prober(Connection):
    """Counts what would stop a trainer, and plays on."""

    def __init__(self, link: Link, seed: int) -> None:
        super().__init__(link, seed, upright_images=True)
        self._rng = np.random.default_rng([seed % 2**32, 2])
        self._tallies: dict[str, BehaviorTally] = {}
        self._tally_of: dict[str, BehaviorTally] = {}  # by name with team
        self._step = 0

    def play_step(self) -> None:
        for name, spec in self.behavior_specs.items():
            decisions, _ = self.get_steps(name)
            self.set_actions(name, random_legal_actions(spec.action_spec, decisions, self._rng))
        self._step += 1
        self.step()

    def decode(self, reader: StepReader, infos: Sequence[AgentInfoProto]) -> Steps:
        if reader.name not in self._tally_of:
            self._tally_of[reader.name] = self._find_tally(reader)
        decisions, terminals = reader.read(infos, observations=False)
        if infos:
            self._tally_of[reader.name].add(infos, decisions.action_mask or (), self._step)
        return decisions, terminals

    def read_side_channels(self, data: bytes) -> None:
        """A game's own channels have their listeners in its own trainer, not here."""

    def summary(self) -> Probe:
        facts = {key: tally.facts() for key, tally in self._tallies.items()}
        if not any(each.decisions for each in facts.values()):
            raise PlayerSilent(
                f"{self.link.player} connected, but no agent asked for a decision in"
                f" {self._step} steps.{self.link.log_tail()}",
                NO_DECISIONS_HELP,
            )
        behaviors = {
            name: replace(behavior, forced_share=facts[name].forced_share)
            for name, behavior in self.behaviors().items()
        }
        samples = {name: self._tallies[name].sample.arrays() for name in behaviors}
        return Probe(
            self._step,
            self.package_version,
            behaviors,
            facts,
            {name: arrays for name, arrays in samples.items() if arrays},
            self.link.largest_message,
            self.link.log_text(),
        )

    def _find_tally(self, reader: StepReader) -> BehaviorTally:
        key, _ = split_team(reader.name)
        if known := self._tallies.get(key):
            if known.reader.spec.sizes == reader.spec.sizes:
                return known
            key = reader.name
        self._tallies[key] = BehaviorTally(reader, self._step, self._rng)
        return self._tallies[key]
