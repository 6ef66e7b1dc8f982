"""Every rule about a Unity project, run on the part of it that a config is about."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from mla_toolkit.findings import Finding, Report, Severity
from mla_toolkit.places import Place
from mla_toolkit.rules.config.wording import listed
from mla_toolkit.rules.project import script_flow, script_spec
from mla_toolkit.rules.project.agents import check_agents
from mla_toolkit.rules.project.assigned_models import check_models
from mla_toolkit.rules.project.files import check_files
from mla_toolkit.rules.project.package import check_package
from mla_toolkit.unity.project.agent import Agent
from mla_toolkit.unity.project.project import Project, Selection
from mla_toolkit.unity.scripts.actions import trace_actions
from mla_toolkit.unity.scripts.frame import Script
from mla_toolkit.unity.scripts.observations import count_observations

_MOST_REASONS = 3


def check_project(
    project: Project,
    selection: Selection,
    trainer_of: Callable[[str], str | None],
    parameters: Mapping[str, Place | None],
    mlagents_version: str | None,
) -> Report:
    """`trainer_of` gives a behavior's trainer_type, and `parameters` the environment parameters."""
    models = check_models(selection)
    findings = [
        *check_files(project, selection),
        *check_agents(project, selection),
        *models.findings,
        *check_package(project.package, mlagents_version),
    ]
    unchecked = [
        *_limits(project, selection, mlagents_version),
        *_incomplete(selection),
        *models.unchecked,
    ]
    try:
        for item in _check_scripts(project, selection, trainer_of, parameters):
            if isinstance(item, str):
                unchecked.append(item)
            else:
                findings.append(item)
    except RecursionError:
        unchecked.append("The rest of the scripts, as one of them nests too deeply to follow.")
    return Report(_once_for_each_cause(findings), unchecked=tuple(dict.fromkeys(unchecked)))


def _check_scripts(
    project: Project,
    selection: Selection,
    trainer_of: Callable[[str], str | None],
    parameters: Mapping[str, Place | None],
) -> Iterator[Finding | str]:
    """Findings, and notes on what could not be checked."""
    if project.codebase.containing(r"using\s+MLAgents\b"):
        yield "The scripts, which are written for a package older than 1.0."
        return
    agents = [agent for stage in selection.training for agent in stage.agents if agent.trains]
    for agent in _differently_set_up(agents):
        yield from _check_script(project, agent, trainer_of(agent.name))
        yield from script_flow.check_episode_end(project, agent)
    for stage in selection.training:
        for name in sorted(stage.trained):
            yield from script_flow.check_decisions(project, stage, name)
    yield from script_flow.check_time_scale(project, selection)
    yield from script_flow.check_parameters(project, parameters)
    if agents and not project.codebase.is_whole:
        yield "Decisions, episode ends and environment parameters, as some of the C# is missing."


def _check_script(project: Project, agent: Agent, trainer: str | None) -> Iterator[Finding | str]:
    if agent.script_name is None:
        return
    if agent.script is None or not agent.script.parses:
        why = "does not parse" if agent.script else "or that of a base class is not in the project"
        yield f"The script {agent.script_name}, as its C# {why}."
        return
    script = Script(project.codebase, agent.script, agent.saved_value)
    yield from script_flow.check_episode_begin(agent, script)
    if count := None if agent.effects.sensors else count_observations(script):
        yield from script_spec.check_observations(agent, count)
    else:
        yield f"The Space Size of {agent.script_name}, as its code leaves the count open."
    use = trace_actions(script, "OnActionReceived")
    yield from script_spec.check_thresholds(agent, use, trainer)
    if agent.effects.actions:
        return
    beyond = list(script_spec.check_indices(agent, use, in_heuristic=False))
    yield from beyond or script_spec.check_indices(agent, trace_actions(script, "Heuristic"), True)
    if not project.codebase.containing("GetStoredActionBuffers"):
        yield from script_spec.check_unread(agent, use)


def _differently_set_up(agents: Iterable[Agent]) -> list[Agent]:
    """One of each kind: a scene has many copies of an agent, and its code needs reading once."""
    kinds: dict[object, Agent] = {}
    for agent in agents:
        layers = agent.component.layers() if agent.component else ()
        values = {
            path: v.raw for fields in layers for path, v in fields.items() if v.raw[:1] != "{"
        }
        spec = agent.vector_size, agent.actions.continuous, agent.actions.branches
        kinds.setdefault((agent.name, agent.script_name, spec, frozenset(values.items())), agent)
    return list(kinds.values())


def _limits(project: Project, selection: Selection, mlagents: str | None) -> Iterator[str]:
    absent = [name for name in selection.asked if name not in project.behaviors]
    if not selection.stages:
        yield "Any scene or prefab, as none has a behavior that the config names."
    elif absent and selection.renamer:
        yield f"{listed(absent)}, which no scene has, though {selection.renamer} may set the name."
    if project.package is None:
        yield "The Unity package's version, which Packages/manifest.json does not tell."
    elif mlagents is None:
        yield "The Unity package's version against mlagents, which is not installed."


def _incomplete(selection: Selection) -> Iterator[str]:
    for name, behavior in selection.behaviors.items() if selection.stages else ():
        alike = [b for b in selection.variants if b.name == name] or [behavior]
        reasons = list(dict.fromkeys(reason for each in alike for reason in each.incomplete))
        if reasons:
            more = len(reasons) - _MOST_REASONS
            told = "; ".join(reasons[:_MOST_REASONS]) + f"; and {more} more" * (more > 0)
            yield f"Part of {name}, whose spec is incomplete: {told}."


def _once_for_each_cause(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Every instance of a prefab has the prefab's faults, at the same place."""
    distinct: dict[object, Finding] = {}
    for finding in findings:
        key = finding.rule, finding.behavior, finding.place or finding.message
        if key not in distinct or _is_graver(finding, distinct[key]):
            distinct[key] = finding
    return tuple(distinct.values())


def _is_graver(finding: Finding, other: Finding) -> bool:
    return list(Severity).index(finding.severity) < list(Severity).index(other.severity)
