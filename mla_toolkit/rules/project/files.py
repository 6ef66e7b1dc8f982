"""Scenes and prefabs that could not be read in full."""

from collections import defaultdict
from collections.abc import Iterator

from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.unity.project.problems import Problem, Trouble
from mla_toolkit.unity.project.project import Project, Selection

MERGE_CONFLICT = Rule(
    "merge-conflict",
    Severity.ERROR,
    "A scene or prefab has merge-conflict markers.",
    "Unity cannot load a file with <<<<<<< and >>>>>>> lines in it, so nothing in that file is"
    " checked. Resolve the conflict, by hand or with Unity's UnityYAMLMerge tool.",
)
CYCLIC_PREFAB = Rule(
    "cyclic-prefab",
    Severity.ERROR,
    "A prefab contains an instance of itself.",
    "Unity cannot import prefabs that nest each other in a circle, which a merge or a copied .meta"
    " file can cause. It is a warning where no scene that the config trains uses them.",
)
UNREADABLE_ASSET = Rule(
    "unreadable-asset",
    Severity.WARNING,
    "A scene or prefab is binary, damaged or too large.",
    "Only Unity's text format can be read: set Edit > Project Settings > Editor > Asset"
    " Serialization > Mode to Force Text, which rewrites every file. Agents in a file that cannot"
    " be read are not checked.",
)
DANGLING_REFERENCE = Rule(
    "dangling-reference",
    Severity.WARNING,
    "A scene or prefab refers to a prefab, model or object that is missing.",
    "The asset was deleted, or copied without its .meta file, which holds the GUID that references"
    " use. A missing prefab or model is an info, because those of registry packages lie in"
    " Library, which is not read. An agent that has one among its children is marked incomplete.",
)


def check_files(project: Project, selection: Selection) -> Iterator[Finding]:
    used = {file for stage in selection.stages for file in stage.files}
    # The scene with the missing prefab may be the one that the config is for.
    only_prefabs = {stage.is_scene for stage in selection.stages} == {False}
    alike: dict[tuple[Trouble, object], list[Problem]] = defaultdict(list)
    for problem in project.problems:
        trouble = problem.trouble
        if trouble is Trouble.CONFLICT:
            yield MERGE_CONFLICT.finding(problem.message, problem.help, problem.place)
        elif trouble is Trouble.CYCLE:
            severity = Severity.ERROR if problem.path in used else Severity.WARNING
            yield CYCLIC_PREFAB.finding(
                problem.message, problem.help, problem.place, severity=severity
            )
        elif trouble in (Trouble.UNREADABLE, Trouble.DAMAGED):
            alike[trouble, problem.help].append(problem)
        elif trouble is Trouble.DANGLING:
            yield DANGLING_REFERENCE.finding(problem.message, problem.help, problem.place)
        elif problem.path in used or only_prefabs:
            alike[trouble, problem.path].append(problem)
    for problems in alike.values():
        yield _summary(problems)


def _summary(problems: list[Problem]) -> Finding:
    first, more = problems[0], len(problems) - 1
    if first.trouble is Trouble.MISSING_PREFAB:
        others = f" {first.path.name} has {more + 1} such instances." if more else ""
        message = f"{first.message}{others} Any agents in there are not checked."
        return DANGLING_REFERENCE.finding(message, first.help, first.place, severity=Severity.INFO)
    names = list(dict.fromkeys(problem.path.name for problem in problems[1:]))
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    others = f" There is more of the kind in {listed}." if names else ""
    return UNREADABLE_ASSET.finding(first.message + others, first.help, first.place)
