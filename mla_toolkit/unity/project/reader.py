"""Reading the behaviors of a Unity project from its files."""

import contextlib
import gc
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from mla_toolkit.errors import ToolkitError
from mla_toolkit.unity.project import guids, layout
from mla_toolkit.unity.project.agent_reader import AgentReader
from mla_toolkit.unity.project.code_effects import code_effects
from mla_toolkit.unity.project.components import Components
from mla_toolkit.unity.project.hierarchy import Hierarchy
from mla_toolkit.unity.project.layout import PREFAB, SCENE, Assets
from mla_toolkit.unity.project.prefabs import Objects, Resolver
from mla_toolkit.unity.project.problems import Problem, Trouble
from mla_toolkit.unity.project.project import Project, SceneOrPrefab
from mla_toolkit.unity.project.sensors import Surroundings
from mla_toolkit.unity.project.serialized import BEHAVIOUR
from mla_toolkit.unity.project.survey import Survey
from mla_toolkit.unity.scripts.codebase import Codebase
from mla_toolkit.unity.text_file import UnreadableFile

_FIRST_CHANNELS_FIRST = (3,)
_MOST_PROBLEMS_SHOWN = 3


def read_project(path: str | os.PathLike[str]) -> Project:
    """Read a project folder, a folder inside its Assets, or one scene or prefab."""
    root, scope = layout.locate(path)
    collecting = gc.isenabled()
    gc.disable()  # each collection walks all that was read so far, so time would outgrow size
    try:
        project = _Reader(root, scope).read()
    finally:
        if collecting:
            gc.enable()
    if not project.stages:
        raise _nothing_found(path, project.problems)
    return project


def _nothing_found(path: str | os.PathLike[str], problems: tuple[Problem, ...]) -> ToolkitError:
    if not problems:
        return ToolkitError(
            f"No Behavior Parameters component was found in {path}.",
            "Save the scene, and give the project, scene or prefab that holds the agent. An agent"
            " that code puts together needs --editor or --env.",
        )
    shown = sorted(problems, key=lambda problem: problem.trouble.value)[:_MOST_PROBLEMS_SHOWN]
    causes = "".join(f"\n  {problem.place}: {problem.message}" for problem in shown)
    return ToolkitError(f"No agent could be read from {path}:{causes}", shown[0].help)


class _Reader:
    def __init__(self, root: Path, scope: Path) -> None:
        self._root, self._scope = root, scope
        self._assets = layout.index_assets(root)
        self._package = layout.read_package(root)
        self._survey = Survey(self._assets)
        self._resolver = Resolver(self._survey)
        self._codebase = _codebase(root, self._assets)
        self._components = Components(self._assets, self._codebase)
        self._problems: list[Problem] = []
        self._stages: dict[Path, SceneOrPrefab | None] = {}

    def read(self) -> Project:
        survey, files = self._survey, self._files_in_scope()
        parts = {prefab for file in files for prefab in survey.closure(file)[1:]}
        stages = []
        for file in files:
            if stage := self._stage(file):
                stage = self._with_spawned(stage, parts) if stage.is_scene else stage
                stages += [replace(stage, is_part=file in parts)] * bool(stage.agents)
        summaries = [survey.summary(f) for f in dict.fromkeys((*files, *sorted(parts)))]
        unreadable = [summary.problem for summary in summaries if summary.problem]
        return Project(
            self._root,
            self._package,
            tuple(sorted(stages, key=lambda stage: not stage.is_scene)),
            tuple(dict.fromkeys([*unreadable, *self._resolver.problems, *self._problems])),
            self._codebase,
            frozenset().union(*(summary.event_methods for summary in summaries)),
        )

    def _files_in_scope(self) -> list[Path]:
        if not self._scope.is_dir():
            return [self._scope]
        files = self._assets.with_suffix(SCENE, PREFAB)
        if self._scope == self._root:
            return files
        return [file for file in files if file.is_relative_to(self._scope)]

    def _stage(self, path: Path) -> SceneOrPrefab | None:
        if path not in self._stages:
            self._stages[path] = None
            with contextlib.suppress(UnreadableFile):  # the resolver has noted it
                self._stages[path] = self._read_stage(path)
        return self._stages[path]

    def _read_stage(self, path: Path) -> SceneOrPrefab:
        survey = self._survey
        files = frozenset(survey.closure(path))
        assets = map(self._assets.by_guid.get, survey.mentions(path))
        scripts = frozenset(asset for asset in assets if asset and asset.suffix == ".cs")
        stage = SceneOrPrefab(path, (), files, scripts, is_scene=path.suffix.lower() == SCENE)
        if not survey.may_have_agents(path):
            return stage
        objects = self._resolver.resolve(path)
        package = layout.release(self._package.version) if self._package else _FIRST_CHANNELS_FIRST
        around = Surroundings(Hierarchy(objects), self._assets, package < _FIRST_CHANNELS_FIRST)
        effects_of = cache(partial(code_effects, self._codebase, scripts))
        reader = AgentReader(path, around, self._components, effects_of)
        agents = tuple(reader.agents())
        self._problems += [*reader.problems, *_dangling(path, objects)]
        return replace(stage, agents=agents, grouped=self._grouped())

    def _with_spawned(self, scene: SceneOrPrefab, placed: set[Path]) -> SceneOrPrefab:
        """Give a scene with nothing to train the agent prefabs that its scripts refer to."""
        if scene.trained:
            return scene
        prefabs = map(self._survey.prefab, sorted(self._survey.mentions(scene.path)))
        stages = (self._stage(prefab) for prefab in prefabs if prefab and prefab not in placed)
        spawned = [stage for stage in stages if stage and stage.agents]
        # Which of them the scene spawns is up to its code, so only a single one is sure.
        if len(spawned) != 1:
            return scene
        prefab = spawned[0]
        agents = (
            replace(a, effects=replace(a.effects, team=scene.path.name)) for a in prefab.agents
        )
        return replace(
            scene,
            agents=(*scene.agents, *agents),
            files=scene.files | prefab.files,
            scripts=scene.scripts | prefab.scripts,
        )

    def _grouped(self) -> bool | None:
        """Groups exist only in code: we can tell that there are none, but not who is in one."""
        codebase = self._codebase
        unsure = codebase.containing("MultiAgentGroup") or codebase.library_mentions("AgentGroup")
        return False if codebase.is_whole and not unsure else None


def _codebase(root: Path, assets: Assets) -> Codebase:
    # Some projects copy the package into Assets. Its calls are not the game's.
    package_agent = assets.by_guid.get(guids.AGENT)

    def is_game_code(path: Path) -> bool:
        in_package = package_agent and path.is_relative_to(package_agent.parent)
        return not in_package and "Editor" not in path.parts[len(root.parts) :]

    scripts = assets.with_suffix(".cs")
    declared = {path for path in assets.by_guid.values() if path.suffix == ".cs"}
    whole = (root / "Assets").is_dir() and declared <= set(scripts)
    return Codebase(list(filter(is_game_code, scripts)), assets.with_suffix(".dll"), whole)


def _dangling(path: Path, objects: Objects) -> Iterator[Problem]:
    """Behavior Parameters that this file declares for a GameObject that it does not have."""
    for each in objects.values():
        if each.kind != BEHAVIOUR or each.nestings or each.game_object in objects:
            continue
        if each.script_guid == guids.BEHAVIOR_PARAMETERS:
            yield Problem(
                Trouble.DANGLING,
                path,
                each.place("m_GameObject"),
                f"The Behavior Parameters of {each.text('m_BehaviorName')} belong to a GameObject"
                f" that is missing from {path.name} (fileID {each.game_object}).",
                "A bad merge leaves such dangling references. Restore the file from version"
                " control, or set the agent up again.",
            )
