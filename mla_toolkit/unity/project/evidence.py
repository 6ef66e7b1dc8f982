"""How likely it is that the user trains in a scene.

Nothing here looks at whether the scene is sound, so that a fault cannot disqualify it.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mla_toolkit.unity.project.project import Project, SceneOrPrefab
from mla_toolkit.unity.project.timers import Session


class Clue(NamedTuple):
    weight: int
    reason: str


# One strong clue outweighs all that names can tell.
TRAINING_BUILD = Clue(10, "in Build Settings")
TRAINED = Clue(13, "last played with a trainer")
NAMED_FOR_TRAINING = Clue(5, "named for training")
TRAINED_LONG_AGO = Clue(5, "once played with a trainer")
GAME_BUILD = Clue(3, "in Build Settings")  # behind a menu: more likely the game than its training
LAST_PLAYED = Clue(2, "played most recently")
MANY_AGENTS = Clue(2, "many agents")
TEMPLATE_BUILD = Clue(1, "in Build Settings")  # every new project lists its SampleScene
PLAYED = Clue(3, "played with ML-Agents")
NAMED_AS_LEFTOVER = Clue(-2, "named like a test or an old copy")
RECORDS = Clue(-2, "records demonstrations")
NAMED_AS_MENU = Clue(-5, "named like a menu")  # it often holds the prefabs for the scenes after it
STRONG = (TRAINING_BUILD, TRAINED)

_LONG_AGO_SECONDS = 7 * 24 * 3600
_MANY = 4
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\(\d+\)")
_LEFTOVER = re.compile(
    r"old|backups?|bak|copy|archived?|legacy|deprecated|unused|te?mp|test(s|ing)?|demos?|debug"
    r"|practice|sandbox|inference|eval(uation)?|showcase|manual(ly)?|heuristic|trained|\(\d+\)"
)
_TRAINING = re.compile(r"train(ing|er)?")
_MENU = re.compile(r"menu|title|credits|lobby|splash")
_SAMPLES = re.compile(r"examples?|samples?")


def clues_for(
    project: Project, unity_file: SceneOrPrefab, rivals: Sequence[SceneOrPrefab]
) -> list[Clue]:
    """`rivals` are the scenes that it is being compared with."""
    last = max((_started(project, rival.path) for rival in rivals), default=0)
    clues = clues_for_file(project, unity_file.path, last)
    if sum(agent.trains for agent in unity_file.agents) >= _MANY:
        clues.append(MANY_AGENTS)
    return [*clues, RECORDS] if unity_file.records else clues


def clues_for_file(project: Project, scene: Path, last_played: int = 0) -> list[Clue]:
    """What can be told without opening it."""
    return [
        *_from_build(project, scene),
        *_from_timers(project, scene, last_played),
        *_from_name(project, scene),
    ]


def weight(clues: Sequence[Clue]) -> int:
    return sum(clue.weight for clue in clues)


def is_in_use(project: Project, scene: Path) -> bool:
    return scene in project.settings.build_scenes or _session(project, scene) is not None


def is_imported_sample(project: Project, scene: Path) -> bool:
    folders = [word for folder in _folders(project, scene) for word in _words(folder)]
    return any(map(_SAMPLES.fullmatch, folders))


def is_named_like(unity_file: SceneOrPrefab, name: str, rivals: Sequence[SceneOrPrefab]) -> bool:
    """Whether it shares a word with `name` that sets it apart, as Maze does for maze_ppo."""
    words = [w for w in _words(name) if len(w) > 2 and not _TRAINING.fullmatch(w)]
    shared = (word for word in words if word in unity_file.path.stem.lower())
    return any(word not in rival.path.stem.lower() for word in shared for rival in rivals)


def _from_build(project: Project, scene: Path) -> Iterator[Clue]:
    build = project.settings.build_scenes
    if scene not in build:
        return
    if build == (project.root / "Assets" / "Scenes" / "SampleScene.unity",):
        yield TEMPLATE_BUILD
    elif _is_menu(build[0]):
        yield GAME_BUILD
    elif scene == build[0] or any(s.path == build[0] and s.trained for s in project.unity_files):
        yield TRAINING_BUILD
    else:
        yield GAME_BUILD


def _from_timers(project: Project, scene: Path, last_played: int) -> Iterator[Clue]:
    if (session := _session(project, scene)) is None:
        return
    if session.trained:
        yield TRAINED if last_played - session.started < _LONG_AGO_SECONDS else TRAINED_LONG_AGO
    else:
        yield PLAYED
    if session.started == last_played:
        yield LAST_PLAYED


def _from_name(project: Project, scene: Path) -> Iterator[Clue]:
    words = [word for name in (*_folders(project, scene), scene.stem) for word in _words(name)]
    if _is_menu(scene):
        yield NAMED_AS_MENU
    elif any(map(_LEFTOVER.fullmatch, words)):
        yield NAMED_AS_LEFTOVER
    elif any(map(_TRAINING.fullmatch, words)):
        yield NAMED_FOR_TRAINING


def _is_menu(scene: Path) -> bool:
    return any(map(_MENU.fullmatch, _words(scene.stem)))


def _folders(project: Project, scene: Path) -> tuple[str, ...]:
    return scene.parent.parts[len(project.root.parts) :]


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _session(project: Project, scene: Path) -> Session | None:
    return next((each for each in project.sessions if each.scene == scene.stem), None)


def _started(project: Project, scene: Path) -> int:
    session = _session(project, scene)
    return session.started if session else 0
