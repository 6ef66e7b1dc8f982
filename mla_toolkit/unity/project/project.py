"""A project's scenes and prefabs with their agents, and which of them a config trains."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mla_toolkit.config.spelling import nearest
from mla_toolkit.specs import Behavior
from mla_toolkit.unity.project.agent import Agent
from mla_toolkit.unity.project.layout import Package
from mla_toolkit.unity.project.problems import Problem
from mla_toolkit.unity.scripts.codebase import Codebase

_FEW_BEHAVIORS = 3


@dataclass(frozen=True, eq=False)
class SceneOrPrefab:
    """A scene, or a prefab taken alone."""

    path: Path
    agents: tuple[Agent, ...]  # of a scene, with those of the prefabs that its scripts can spawn
    files: frozenset[Path]  # it, and the prefabs in it
    scripts: frozenset[Path]
    is_scene: bool
    is_part: bool = False  # a scene or another prefab has an instance of this prefab
    grouped: bool | None = None

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(agent.name for agent in self.agents)

    @cached_property
    def trained(self) -> frozenset[str]:
        return frozenset(agent.name for agent in self.agents if agent.trains)

    @property
    def records(self) -> bool:
        return any(agent.recorder for agent in self.agents if agent.active)

    @cached_property
    def agents_by_name(self) -> Mapping[str, Sequence[Agent]]:
        """For each behavior, the agents that speak for it: those that train, if any do."""
        groups = defaultdict(list)
        for agent in self.agents:
            groups[agent.name].append(agent)
        return {
            name: [a for a in agents if a.trains] or [a for a in agents if a.active] or agents
            for name, agents in groups.items()
        }

    @cached_property
    def variants(self) -> tuple[Behavior, ...]:
        """Each behavior once for each spec that its agents have, the most common first."""
        return tuple(
            replace(alike[0].behavior, teams=self._teams(agents), grouped=self.grouped)
            for agents in self.agents_by_name.values()
            for alike in group_by_spec(agents)
        )

    def _teams(self, agents: Sequence[Agent]) -> tuple[int, ...] | None:
        teams = tuple(sorted({agent.team for agent in agents}))
        if any(agent.effects.team for agent in agents):
            return None
        # The scene that a prefab goes into may give it opponents.
        return teams if self.is_scene or len(teams) > 1 else None


def group_by_spec(agents: Iterable[Agent]) -> list[list[Agent]]:
    """The largest group first."""
    groups = defaultdict(list)
    for agent in agents:
        doubts = bool(agent.unknown_observations), bool(agent.unknown_actions)
        groups[agent.spec, doubts].append(agent)
    return sorted(groups.values(), key=len, reverse=True)


@dataclass(frozen=True)
class Selection:
    """The part of a project that a config is about."""

    asked: tuple[str, ...]  # the names in the config
    names: tuple[str, ...]  # the project's behaviors that those stand for
    training: tuple[SceneOrPrefab, ...]  # the stages that it trains
    others: tuple[SceneOrPrefab, ...]  # those that use its behaviors and do not train them
    untrainable: tuple[str, ...]  # its behaviors that are in the project, and train nowhere
    behaviors: Mapping[str, Behavior]  # those to compare with its names, one for each name

    @property
    def renamer(self) -> str | None:
        """A script that may give agents behavior names which the files do not show."""
        scripts = (agent.effects.name for stage in self.stages for agent in stage.agents)
        return next(filter(None, scripts), None)

    @property
    def complete(self) -> bool:
        """Whether a name that is not among `behaviors` is surely unused."""
        return self.renamer is None

    @property
    def stages(self) -> tuple[SceneOrPrefab, ...]:
        return self.training + self.others

    @cached_property
    def variants(self) -> tuple[Behavior, ...]:
        """Every distinct way in which a behavior is set up to train."""
        distinct: dict[object, Behavior] = {}
        for behavior in (b for stage in self.training for b in stage.variants if b.trainable):
            key = behavior.name, behavior.spec, behavior.teams, behavior.actions_place
            distinct.setdefault(key, behavior)
        return tuple(distinct.values())


@dataclass(frozen=True)
class Project:
    root: Path
    package: Package | None
    stages: tuple[SceneOrPrefab, ...]  # scenes first
    problems: tuple[Problem, ...]
    codebase: Codebase
    event_methods: frozenset[str]  # the methods that UnityEvents in its stages call

    @property
    def package_version(self) -> str | None:
        return self.package.version if self.package else None

    @cached_property
    def behaviors(self) -> Mapping[str, Behavior]:
        """Every behavior found, each as the scenes that train it have it."""
        ranked = [
            (stage.is_part, not stage.is_scene, not behavior.trainable, behavior)
            for stage in self.stages
            for behavior in stage.variants
        ]
        best = _first_of_each_name(entry[-1] for entry in sorted(ranked, key=lambda e: e[:-1]))
        return dict(sorted(best.items()))

    def select(self, names: Collection[str]) -> Selection:
        """The stages that use the behaviors `names`, or all that can train if there are none."""
        wanted = self._meant_by(names)
        training: dict[SceneOrPrefab, None] = {}
        others: dict[SceneOrPrefab, None] = {}
        for name in wanted:
            homes = self._homes(name)
            trainers = [stage for stage in homes if name in stage.trained]
            # One that records is for demonstrations, if another does not.
            trainers = [stage for stage in trainers if not stage.records] or trainers
            # A scene that also trains behaviors that the config lacks belongs to another config.
            covered = [stage for stage in trainers if stage.trained <= set(wanted)]
            training.update(dict.fromkeys(covered or trainers))
            others.update(dict.fromkeys(stage for stage in homes if stage not in trainers))
        trained = {name for stage in training for name in stage.trained}
        untrainable = [name for name in wanted if name not in trained]
        if trained and not set(names) & set(wanted):  # the config did not ask for these
            untrainable = []
        resting = [b for stage in others for b in stage.variants if b.name in untrainable]
        judged = _first_of_each_name([*(b for s in training for b in s.variants), *resting])
        return Selection(
            tuple(names),
            tuple(wanted),
            tuple(training),
            tuple(stage for stage in others if stage not in training),
            tuple(untrainable),
            judged or self.behaviors,
        )

    def _meant_by(self, names: Collection[str]) -> list[str]:
        found = list(self.behaviors)
        unnamed = [name for name in found if name not in names]
        guesses = (name if name in found else nearest(name, unnamed) for name in names)
        if meant := [name for name in dict.fromkeys(guesses) if name is not None]:
            return meant
        stages = [stage for stage in self.stages if stage.is_scene and stage.trained]
        if not (names and stages):
            stages = [stage for stage in self.stages if not stage.is_part] or list(self.stages)
        candidates = sorted({name for stage in stages for name in stage.names})
        # Names that match nothing say little about which of many environments was meant.
        return [] if names and len(candidates) > _FEW_BEHAVIORS else candidates

    def _homes(self, name: str) -> list[SceneOrPrefab]:
        """The scenes with this behavior. Prefabs count only if there are none: scenes override."""
        stages = [stage for stage in self.stages if name in stage.names]
        scenes = [stage for stage in stages if stage.is_scene]
        return scenes or [stage for stage in stages if not stage.is_part] or stages


def _first_of_each_name(behaviors: Iterable[Behavior]) -> dict[str, Behavior]:
    first: dict[str, Behavior] = {}
    for behavior in behaviors:
        first.setdefault(behavior.name, behavior)
    return first
