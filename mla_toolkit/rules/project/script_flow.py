"""Scripts that keep decisions, episodes, time or curricula from working."""

import re
from collections.abc import Iterator, Mapping, Sequence

from mla_toolkit.config.spelling import nearest
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.places import Place
from mla_toolkit.unity.project.agent import Agent
from mla_toolkit.unity.project.project import Project, SceneOrPrefab
from mla_toolkit.unity.project.selection import Selection
from mla_toolkit.unity.scripts import calls
from mla_toolkit.unity.scripts.codebase import AGENT
from mla_toolkit.unity.scripts.frame import Script
from mla_toolkit.unity.scripts.source import ScriptFile

NO_DECISIONS = Rule(
    "no-decision-requests",
    Severity.ERROR,
    "An agent has no Decision Requester, and no script calls RequestDecision.",
    "An agent observes and acts only when asked to decide. If none is, training times out with 'The"
    " Unity environment took too long to respond'. It is a warning where other agents of the"
    " behavior do decide.",
)
RECURSIVE_EPISODE = Rule(
    "end-episode-in-episode-begin",
    Severity.ERROR,
    "OnEpisodeBegin reaches EndEpisode.",
    "Ending an episode begins the next at once, so Unity throws 'OnEpisodeBegin called"
    " recursively'. EpisodeInterrupted does the same. Under a condition it is a warning.",
)
ENDLESS_EPISODE = Rule(
    "endless-episode",
    Severity.WARNING,
    "Max Step is 0, and nothing ends an episode.",
    "The agent is never reset, and the trainer reports 'No episode was completed since last"
    " summary' instead of a reward. The rule is silent if a script may end, interrupt, disable or"
    " destroy the agent, or loads a scene.",
)
TIME_SCALE_OVERWRITTEN = Rule(
    "time-scale-overwritten",
    Severity.WARNING,
    "A script sets Time.timeScale to its own value.",
    "The trainer sets the time scale once, to 20 by default. A script that sets it afterwards"
    " decides how fast training runs, whatever --time-scale says. Only assignments that a callback"
    " such as Start or Update always reaches count, so pause menus do not. It is an info for a"
    " script that is not in the scenes that the config trains.",
)
UNREAD_PARAMETER = Rule(
    "unread-environment-parameter",
    Severity.WARNING,
    "No script reads an environment parameter of the config.",
    "Unity only stores these values. Unless a script asks for the exact name with GetWithDefault or"
    " RegisterCallback, lessons advance and samplers draw while the game stays the same. The rule"
    " is silent where a script computes a name.",
)

_ENDINGS = ("EndEpisode", "EpisodeInterrupted", "EndGroupEpisode", "GroupEpisodeInterrupted")
_ENDS_OTHERS = rf"(?<!this)(?<!base)\.\s*(?:{'|'.join(_ENDINGS)})\b|Group"
_ENDS_ANY_AGENT = (r"MaxStep\s*[-+*]?=(?!=)", "LoadScene")
_REMOVES_ITSELF = (
    r"\bDestroy\w*\s*\(\s*(?:this|gameObject|transform)\b|(?<![\w.])(?:this\.)?enabled\s*=(?!=)"
    r"|(?<![\w.])(?:this\.|transform\.[\w.]*)?gameObject\.SetActive"
)
_REMOVES_SOMETHING = ("Destroy", "SetActive", r"\.enabled\s*=(?!=)")
_ADDS_REQUESTER = r"(?:AddComponent\s*<|typeof\s*\()\s*[\w.]*DecisionRequester"


def check_decisions(project: Project, stage: SceneOrPrefab, name: str) -> Iterator[Finding]:
    agents = stage.agents_by_name[name]
    idle = [agent for agent in agents if not agent.has_requester and _is_all_known(agent, project)]
    if not idle or _is_called(project, "RequestDecision"):
        return
    if any(s.has(_ADDS_REQUESTER) for s in project.codebase.containing("DecisionRequester")):
        return
    outcome = "training will time out" if stage.trained == {name} else f"{name} never trains"
    yield NO_DECISIONS.finding(
        f"'{idle[0].owner}' has no Decision Requester, and no script in the project calls"
        " RequestDecision. It never observes or acts"
        + (f", so {outcome}." if len(idle) == len(agents) else "."),
        f"On '{idle[0].owner}', choose Add Component > ML Agents > Decision Requester.",
        idle[0].place,
        behavior=name,
        severity=None if len(idle) == len(agents) else Severity.WARNING,
    )


def _is_all_known(agent: Agent, project: Project) -> bool:
    has_code = agent.script or (agent.component and agent.script_name is None)
    return bool(has_code and project.codebase.is_whole and not agent.may_have_more_components)


def _is_called(project: Project, method: str) -> bool:
    in_code = project.codebase.containing(rf"{method}\b")
    return bool(in_code) or _is_called_unseen(project, method)


def _is_called_unseen(project: Project, method: str) -> bool:
    """Whether a UnityEvent, a plugin, or a call by name such as Invoke may call it."""
    codebase = project.codebase
    by_name = codebase.quoting(method)
    return method in project.event_methods or by_name or codebase.library_mentions(method)


def check_episode_begin(agent: Agent, script: Script) -> Iterator[Finding]:
    for ending in calls.endings_at_episode_begin(script):
        route = " > ".join((*ending.route, ending.code))
        yield RECURSIVE_EPISODE.finding(
            f"{agent.script_name} ends the episode while it begins: {route}."
            f" {'Unity' if ending.always else 'Whenever that line runs, Unity'} throws"
            " 'OnEpisodeBegin called recursively'.",
            "Only reset the agent in OnEpisodeBegin. End episodes where they are won or lost, such"
            " as in OnActionReceived.",
            ending.place,
            behavior=agent.name,
            severity=None if ending.always else Severity.WARNING,
        )


def check_episode_end(project: Project, agent: Agent) -> Iterator[Finding]:
    if agent.max_step != 0 or not _is_all_known(agent, project) or _may_end(project, agent):
        return
    assert agent.component is not None
    yield ENDLESS_EPISODE.finding(
        f"'{agent.owner}' has Max Step 0, and no script calls EndEpisode or EpisodeInterrupted for"
        " it. Its first episode never ends, so it is never reset and no reward is reported.",
        "Set the agent's Max Step, or call EndEpisode when it succeeds or fails.",
        agent.component.place("MaxStep", "maxStep"),
        behavior=agent.name,
    )


def _may_end(project: Project, agent: Agent) -> bool:
    codebase, own = project.codebase, agent.script
    if codebase.containing(*_ENDS_ANY_AGENT) or (own and own.has(_REMOVES_ITSELF)):
        return True
    if any(_is_called_unseen(project, method) for method in _ENDINGS):
        return True

    def is_other_agent(source: ScriptFile) -> bool:
        cls = codebase.class_in(source.file.path)
        is_own = own is not None and source in own.sources
        return bool(cls and cls.foundation == AGENT and not is_own)

    ending = codebase.containing(*_ENDINGS)
    if any(source.has(_ENDS_OTHERS) or not is_other_agent(source) for source in ending):
        return True
    names = [AGENT, *(re.escape(ancestor.name) for ancestor in (own.lineage if own else ()))]
    return any(
        source.has(rf"\b(?:{'|'.join(names)})\b")
        for source in codebase.containing(*_REMOVES_SOMETHING)
        if not (own and source in own.sources) and not is_other_agent(source)
    )


def check_time_scale(
    project: Project, training: Sequence[SceneOrPrefab] | Selection
) -> Iterator[Finding]:
    codebase = project.codebase
    training = training.training if isinstance(training, Selection) else training
    writers = set(codebase.containing(r"timeScale\s*[-+*/]?=(?!=)"))
    if not writers or not training:
        return
    present = sorted({path for stage in training for path in stage.scripts})
    elsewhere = sorted(source.file.path for source in writers)
    for path in dict.fromkeys(present + elsewhere):
        cls = codebase.class_in(path)
        if cls is None or not cls.parses or writers.isdisjoint(cls.sources):
            continue
        if cls.has("IsCommunicatorOn"):  # it knows when a trainer is in charge
            continue
        for write in calls.time_scale_writes(Script(codebase, cls)):
            where = "" if path in present else " It is in no scene that this config trains."
            yield TIME_SCALE_OVERWRITTEN.finding(
                f"{cls.name} runs `{write.code}` from {write.route[0]}. That can replace the"
                f" trainer's time scale, so that --time-scale has no effect.{where}",
                "Remove it, or run it only if `!Academy.Instance.IsCommunicatorOn`.",
                write.place,
                severity=Severity.INFO if where else None,
            )


def check_parameters(project: Project, parameters: Mapping[str, Place | None]) -> Iterator[Finding]:
    codebase = project.codebase
    if (
        not parameters
        or not codebase.is_whole
        or codebase.library_mentions("EnvironmentParameters")
    ):
        return
    read = calls.parameters_read(codebase)
    for name, place in parameters.items():
        if read is None or name in read:
            continue
        similar = nearest(name, read - set(parameters))
        call = f'Academy.Instance.EnvironmentParameters.GetWithDefault("{name}", 0f)'
        yield UNREAD_PARAMETER.finding(
            f"No script reads the environment parameter {name}, so its lessons or samples change"
            " nothing in the game.",
            f'A script reads "{similar}". Spell the two alike.'
            if similar
            else f"Read it when an episode begins, with {call}, or remove it from the config.",
            place,
        )
