"""Every rule about C#, run on the agents of a project."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from mla_toolkit.findings import Finding, Report, Severity
from mla_toolkit.places import Place
from mla_toolkit.rules.project import script_flow, script_spec
from mla_toolkit.unity.project.agent import Agent
from mla_toolkit.unity.project.project import Project, SceneOrPrefab
from mla_toolkit.unity.scripts.actions import trace_actions
from mla_toolkit.unity.scripts.frame import Script
from mla_toolkit.unity.scripts.observations import count_observations

Verdicts = Iterator[Finding | str]  # a string says what could not be checked


def check_scripts(
    project: Project,
    stages: Sequence[SceneOrPrefab],
    names: Collection[str],
    trainer_of: Callable[[str], str | None],
    parameters: Mapping[str, Place | None],
) -> Report:
    """The agents that train in `stages`, and those of the behaviors `names` whatever their type.

    `trainer_of` gives a behavior's trainer_type, and `parameters` the environment parameters.
    """
    return _collect(project, _all_verdicts(project, stages, names, trainer_of, parameters))


def check_script_specs(project: Project, agents: Iterable[Agent]) -> Report:
    """Only the part that matters to a model too: each script against its Behavior Parameters."""
    verdicts = (v for agent in _differently_set_up(agents) for v in _spec(project, agent, None))
    return _collect(project, verdicts)


def _all_verdicts(
    project: Project,
    stages: Sequence[SceneOrPrefab],
    names: Collection[str],
    trainer_of: Callable[[str], str | None],
    parameters: Mapping[str, Place | None],
) -> Verdicts:
    present = [agent for stage in stages for agent in stage.agents]
    training = [agent for agent in present if agent.trains]
    running = training + [agent for agent in present if agent.active and agent.name in names]
    for agent in _differently_set_up(running):
        yield from _spec(project, agent, trainer_of(agent.name))
        if agent.trains:
            yield from script_flow.check_episode_end(project, agent)
    for stage in stages:
        for name in sorted(stage.trained):
            yield from script_flow.check_decisions(project, stage, name)
    yield from script_flow.check_time_scale(project, [stage for stage in stages if stage.trained])
    yield from script_flow.check_parameters(project, parameters)
    if training and not project.codebase.is_whole:
        yield "Decisions, episode ends and environment parameters, as some of the C# is missing."


def _spec(project: Project, agent: Agent, trainer: str | None) -> Verdicts:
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


def _collect(project: Project, verdicts: Verdicts) -> Report:
    if project.codebase.containing(r"using\s+MLAgents\b"):
        return Report(unchecked=("The scripts, which are written for a package older than 1.0.",))
    findings: dict[object, Finding] = {}
    unchecked = []
    try:
        for verdict in verdicts:
            if isinstance(verdict, str):
                unchecked.append(verdict)
                continue
            key = verdict.rule, verdict.behavior, verdict.place, verdict.help
            if key not in findings or verdict.severity is Severity.ERROR:
                findings[key] = verdict
    except RecursionError:
        unchecked.append("The rest of the scripts, as one of them nests too deeply to follow.")
    return Report(tuple(findings.values()), unchecked=tuple(dict.fromkeys(unchecked)))
