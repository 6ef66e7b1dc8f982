"""Agents that are set up so that they cannot train, or not as meant."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.places import Place
from mla_toolkit.unity.project.agent import Agent, BehaviorType
from mla_toolkit.unity.project.problems import Trouble
from mla_toolkit.unity.project.project import Project, SceneOrPrefab, Selection, group_by_spec

CONFLICTING_SPECS = Rule(
    "conflicting-specs",
    Severity.ERROR,
    "Agents share a behavior name, but not their observations or actions.",
    "One name means one policy. Unity sends the first agent's spec and every agent's data, so"
    " Python fails on the first that differs. Give the agents the same sensors and actions, or"
    " different names. Between two scenes it is a warning: each trains, but a model or checkpoint"
    " of one does not fit the other.",
)
NOTHING_TRAINABLE = Rule(
    "nothing-trainable",
    Severity.ERROR,
    "Every agent of a behavior is Heuristic Only, Inference Only or inactive.",
    "Only active agents whose Behavior Type is Default talk to the trainer. With none, training"
    " times out with 'The Unity environment took too long to respond'. It is a warning where"
    " another behavior trains, or where a script may activate the agents or change their type.",
)
DUPLICATE_SENSOR_NAME = Rule(
    "duplicate-sensor-name",
    Severity.WARNING,
    "Two sensors of one agent have the same name.",
    "Unity orders observations by sensor name, and its sort does not keep equal names in order."
    " The model may then get the two sensors swapped. The Editor logs 'Sensor names must be"
    " unique'; a release build says nothing.",
)
RECORDER_LEFT_ON = Rule(
    "recorder-left-on",
    Severity.WARNING,
    "A Demonstration Recorder is recording on an agent that trains.",
    "It writes the untrained policy's steps into a .demo file, which grows for the whole run and"
    " spoils a demo_path that names its folder. With Num Steps To Record above 0 it is an error:"
    " the recorder quits the game when it gets there, which ends training.",
)
MISSING_AGENT = Rule(
    "missing-agent-component",
    Severity.WARNING,
    "A GameObject has Behavior Parameters and no Agent.",
    "Behavior Parameters only describe an agent. Without a script that derives from Agent on the"
    " same GameObject, the behavior never reaches the trainer.",
)


def check_agents(project: Project, selection: Selection) -> Iterator[Finding]:
    for name in selection.untrainable:
        yield _untrainable(name, project, selection)
    yield from _conflicts(selection.training)
    for stage in selection.stages:
        is_trained = stage in selection.training
        for agent in stage.agents:
            if agent.active and agent.name in selection.names:
                yield from _duplicate_sensors(agent)
                yield from _missing_agent(agent)
            if agent.trains:
                yield from _recorder(agent, is_trained)


def _untrainable(name: str, project: Project, selection: Selection) -> Finding:
    agents = [agent for stage in selection.stages for agent in stage.agents if agent.name == name]
    inactive = [agent for agent in agents if agent.behavior_type is BehaviorType.DEFAULT]
    if inactive:
        return NOTHING_TRAINABLE.finding(
            f"No agent of {name} that could train is active when the scene starts:"
            f" '{inactive[0].owner}' or a parent of it is inactive, or its Agent is disabled."
            " Unless a script activates one, this behavior never trains.",
            "Tick the box beside the name of the GameObject, its parents and its Agent component.",
            inactive[0].place,
            behavior=name,
            severity=Severity.WARNING,
        )
    first = agents[0]
    types = " or ".join(sorted({agent.behavior_type.label for agent in agents}))
    changer = next(filter(None, (agent.effects.behavior_type for agent in agents)), None)
    unread = any(problem.trouble is Trouble.UNREADABLE for problem in project.problems)
    outcome = "this behavior never trains" if selection.training else "training will time out"
    return NOTHING_TRAINABLE.finding(
        f"Every agent of {name}, such as '{first.owner}', is {types}. Such agents do not talk to"
        f" the trainer, so {outcome}" + (f", unless {changer} changes that." if changer else "."),
        f"On '{first.owner}', set Behavior Parameters > Behavior Type to Default.",
        first.parameters.place("m_BehaviorType"),
        behavior=name,
        severity=Severity.WARNING if selection.training or changer or unread else None,
    )


def _conflicts(stages: Sequence[SceneOrPrefab]) -> Iterator[Finding]:
    usual: dict[str, tuple[SceneOrPrefab, Agent]] = {}
    for stage in stages:
        for name in sorted(stage.trained):
            agents = [group[0] for group in group_by_spec(stage.agents_by_name[name])]
            for index, agent in enumerate(agents):
                if other := next((a for a in agents[:index] if _difference(agent, a)), None):
                    yield _conflict(agent, other, None)
            earlier_stage, earlier = usual.setdefault(name, (stage, agents[0]))
            if _difference(agents[0], earlier):
                yield _conflict(agents[0], earlier, (stage, earlier_stage))


def _difference(agent: Agent, other: Agent) -> tuple[str, str, Place] | None:
    """What each has that the other lacks, and where. Unknown parts never differ."""
    pair = (agent, other)
    if not any(each.unknown_actions for each in pair):
        mine, theirs = agent.actions, other.actions
        if mine.continuous != theirs.continuous:
            told = f"{mine.continuous} continuous actions"
            return told, str(theirs.continuous), mine.continuous_place
        if mine.branches != theirs.branches:
            return (
                f"discrete branches {list(mine.branches)}",
                str(list(theirs.branches)),
                mine.place,
            )
    if any(each.unknown_observations for each in pair):
        return None
    shapes, other_shapes = ([list(sensor.spec.shape) for sensor in each.sensors] for each in pair)
    if shapes == other_shapes:
        return None
    odd = (s for i, s in enumerate(agent.sensors) if shapes[i : i + 1] != other_shapes[i : i + 1])
    place = next((sensor.place for sensor in odd), agent.place)
    return f"observations of shapes {shapes}", str(other_shapes), place


def _conflict(
    agent: Agent, other: Agent, stages: tuple[SceneOrPrefab, SceneOrPrefab] | None
) -> Finding:
    difference = _difference(agent, other)
    assert difference is not None
    mine, theirs, place = difference
    here, there = (f" in {stage.path.name}" for stage in stages) if stages else ("", "")
    outcome = (
        "A model or checkpoint of one does not fit the other."
        if stages
        else "One name means one policy, so training fails on the first step."
    )
    if renamer := agent.effects.name or other.effects.name:
        outcome += f" This is harmless if {renamer} gives them different names."
    return CONFLICTING_SPECS.finding(
        f"'{agent.owner}'{here} and '{other.owner}'{there} both use the behavior name {agent.name},"
        f" but the first has {mine} and the second {theirs}. {outcome}",
        "Give them the same sensors and actions, or different Behavior Names.",
        place,
        behavior=agent.name,
        severity=Severity.WARNING if stages or renamer else None,
    )


def _duplicate_sensors(agent: Agent) -> Iterator[Finding]:
    by_name = defaultdict(list)
    for sensor in agent.sensors:
        by_name[sensor.spec.name].append(sensor)
    for name, sensors in by_name.items():
        if len(sensors) > 1:
            owners = ", ".join(f"'{owner}'" for owner in dict.fromkeys(s.owner for s in sensors))
            yield DUPLICATE_SENSOR_NAME.finding(
                f"'{agent.owner}' has {len(sensors)} sensors named {name}, on {owners}. Unity"
                " orders observations by name, so the model may get them in either order.",
                "Give each its own Sensor Name. Train again afterwards if their order changes.",
                sensors[1].name_place,
                behavior=agent.name,
            )


def _missing_agent(agent: Agent) -> Iterator[Finding]:
    if agent.component is None and not agent.may_have_more_components:
        yield MISSING_AGENT.finding(
            f"'{agent.owner}' has Behavior Parameters for {agent.name}, but no Agent component, so"
            " it never observes or acts.",
            "Add your Agent script to this GameObject, or remove its Behavior Parameters.",
            agent.place,
            behavior=agent.name,
        )


def _recorder(agent: Agent, is_trained: bool) -> Iterator[Finding]:
    if agent.recorder is None:
        return
    steps = agent.recorder.text("NumStepsToRecord", default="0")
    quits = steps.isdecimal() and steps.strip("0") != ""
    outcome = (
        f"It quits the game after {steps} steps, which ends training."
        if quits
        else "It writes every step of training into a .demo file."
    )
    yield RECORDER_LEFT_ON.finding(
        f"The Demonstration Recorder on '{agent.owner}' has Record on. {outcome}",
        "Untick Demonstration Recorder > Record before training. To record, set Behavior Type to"
        " Heuristic Only.",
        agent.recorder.place("Record", "record"),
        behavior=agent.name,
        severity=Severity.ERROR if quits and is_trained else None,
    )
