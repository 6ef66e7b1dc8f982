"""All that a probe has to say: findings, tables, and what it could not show."""

import re
from collections.abc import Collection, Iterator

from mla_toolkit.findings import Finding, Rule, Severity, Table
from mla_toolkit.rules.probe_values import check_rewards, check_sensor, sensor_name, when
from mla_toolkit.unity.advice import NO_DECISIONS_HELP, SAME_SENSORS_HELP
from mla_toolkit.unity.live.probe_facts import BehaviorFacts, Probe, Trouble, Values

STOCK_MESSAGE_LIMIT = 4 * 2**20  # gRPC's default, which mlagents-learn leaves as it is

BLOCKED_BRANCH = Rule(
    "fully-masked-branch",
    Severity.ERROR,
    "A mask blocks every action of a branch.",
    "The Editor and development builds throw an exception. A release build sends the mask, and the"
    " policy then picks among the blocked actions at random, in training and in the exported"
    " model. Leave at least one action enabled in WriteDiscreteActionMask; a do-nothing action"
    " is the usual choice.",
)
MASK_LENGTH = Rule(
    "wrong-mask-length",
    Severity.ERROR,
    "A mask's length is not the sum of the branch sizes.",
    "mlagents drops such a mask without a word, so the agent takes actions that were meant to be"
    " blocked. It happens when agents with one Behavior Name have different branches: the first"
    " agent to connect sets the sizes for all.",
)
CHANGING_SHAPE = Rule(
    "changing-observation-shape",
    Severity.ERROR,
    "An agent's observations do not fit those that its behavior first sent.",
    "mlagents takes the sensors of a behavior from its first agent's first message, and crashes"
    " when a later message has another shape. Give all agents of one Behavior Name the same"
    " sensors, and use a Buffer Sensor for lists whose length varies.",
)
TEAMS_DIFFER = Rule(
    "teams-differ",
    Severity.ERROR,
    "Two teams of one behavior have different sensors or actions.",
    "All teams of a Behavior Name share one trainer and one network, which cannot fit both. Unity"
    " does not compare them. For an asymmetric game, give each team its own Behavior Name.",
)
NO_DECISIONS = Rule(
    "behavior-never-decided",
    Severity.WARNING,
    "A behavior connected, but none of its agents asked for a decision.",
    "Its agents only ended episodes, so its trainer has nothing to learn from. Usually the"
    " Decision Requester component is missing.",
)
NO_EPISODE = Rule(
    "no-episode-seen",
    Severity.INFO,
    "No episode ended during the probe.",
    "A short probe cannot prove that episodes never end: they may just be long. If they never do,"
    " training reports no reward and curricula cannot advance. Set the agent's Max Step or call"
    " EndEpisode, or probe for longer with --probe-steps.",
)
MESSAGE_SIZE = Rule(
    "message-too-large",
    Severity.ERROR,
    "One step's observations exceed the 4 MB that mlagents-learn accepts.",
    "gRPC refuses the message, the player quits, and mlagents-learn reports only that the"
    " environment shut down or timed out. mla-learn accepts such messages.",
)
PLAYER_LOG = Rule(
    "player-log-warning",
    Severity.WARNING,
    "ML-Agents complained in the build's log during the probe.",
    "Some faults never reach Python. Unity pads or cuts vector observations that do not match"
    " Space Size, and a development build throws on NaN instead of sending it. The probe looks"
    " for those messages in the last 4 MB of the log of a build that it launched.",
)

_LOG_COMPLAINTS = {
    r"(?:Fewer|More) observations \(\d+\) made than vector observation size": (
        "Make Behavior Parameters > Vector Observation > Space Size equal the number of values that"
        " CollectObservations adds."
    ),
    r"ArgumentException: (?:NaN|Ini?finity) ": "Find the division by zero behind that value.",
    r"UnityAgentsException: ": "Play the scene in the Editor to see where it is thrown.",
}


def check_probe(probe: Probe, normalized: Collection[str] = ()) -> list[Finding]:
    """`normalized` names the behaviors that will train with `normalize: true`."""
    findings = [*_message_size(probe), *_log_complaints(probe.player_log)]
    for key, facts in probe.facts.items():
        if key != facts.name:
            findings.append(_teams_differ(probe.facts[facts.name], facts))
        findings += [*_shapes(facts), *_masks(facts), *_activity(facts, probe.steps)]
        for sensor in facts.sensors:
            findings += check_sensor(facts.name, sensor, facts.name in normalized)
        findings += check_rewards(facts)
    return findings


def probe_tables(probe: Probe) -> list[Table]:
    return [_table(key, facts, probe.steps) for key, facts in probe.facts.items()]


def probe_limits(probe: Probe) -> list[str]:
    return [
        f"Behaviors and faults that appear only after {probe.steps} steps of random play."
        " --probe-steps plays for longer."
    ]


def _table(key: str, facts: BehaviorFacts, steps: int) -> Table:
    rows = [(s.sensor.name or f"obs_{s.position}", *_range(s.values)) for s in facts.sensors]
    rows.append(("reward", *_range(facts.reward)))
    if facts.group_reward.low or facts.group_reward.high or facts.group_reward.non_finite.count:
        rows.append(("group reward", *_range(facts.group_reward)))
    title = (
        f"Probe of {key}: {_count(steps, 'step')}, {_count(facts.agents, 'agent')},"
        f" {_count(facts.decisions, 'decision')}, {_count(facts.episodes, 'episode')} ended"
    )
    title += f" ({facts.interrupted} interrupted)" * bool(facts.interrupted)
    title += f", first seen at step {facts.first_step}" * bool(facts.first_step)
    return Table(title, ("", "min", "max"), tuple(rows))


def _range(values: Values) -> list[str]:
    return ["-" if bound is None else f"{bound:.3g}" for bound in (values.low, values.high)]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _shapes(facts: BehaviorFacts) -> Iterator[Finding]:
    troubles: list[tuple[str, Trouble]] = [(facts.name, facts.wrong_sensor_count)]
    troubles += [(f"{facts.name}: {sensor_name(s)}", s.misfit) for s in facts.sensors]
    for sender, trouble in troubles:
        if trouble.first:
            yield CHANGING_SHAPE.finding(
                f"{sender} sent {trouble.first.detail} {when(trouble.first, trouble.count)}."
                " Training will crash there.",
                SAME_SENSORS_HELP,
                behavior=facts.name,
            )


def _masks(facts: BehaviorFacts) -> Iterator[Finding]:
    branches = facts.spec.branches
    if first := facts.wrong_mask_length.first:
        yield MASK_LENGTH.finding(
            f"{facts.name} sent an action mask of length {first.value:.0f}"
            f" {when(first, facts.wrong_mask_length.count)}, but its branches {list(branches)} need"
            f" {sum(branches)}. mlagents will ignore the mask and take blocked actions.",
            "Give every agent with this Behavior Name the same Behavior Parameters > Actions >"
            " Discrete Branches, and the same actuator components.",
            behavior=facts.name,
        )
    for branch, trouble in enumerate(facts.blocked_branches):
        if trouble.first:
            yield BLOCKED_BRANCH.finding(
                f"{facts.name} masked every action of branch {branch} (size {branches[branch]})"
                f" {when(trouble.first, trouble.count)}. The policy will pick a blocked action at"
                " random there.",
                "In WriteDiscreteActionMask, always leave one action of each branch enabled, such"
                " as one that does nothing.",
                behavior=facts.name,
            )


def _activity(facts: BehaviorFacts, steps: int) -> Iterator[Finding]:
    if not facts.decisions:
        yield NO_DECISIONS.finding(
            f"No agent of {facts.name} asked for a decision in {_count(steps, 'step')}, so it would"
            " learn nothing.",
            NO_DECISIONS_HELP,
            behavior=facts.name,
        )
    elif not facts.episodes:
        yield NO_EPISODE.finding(
            f"No episode of {facts.name} ended in {_count(steps - facts.first_step, 'step')}. They"
            " may just be longer than that.",
            "If nothing calls EndEpisode, set the agent's Max Step.",
            behavior=facts.name,
        )


def _teams_differ(first: BehaviorFacts, other: BehaviorFacts) -> Finding:
    return TEAMS_DIFFER.finding(
        f"{first.name} has {first.spec.sizes} in team {first.team}, but {other.spec.sizes} in"
        f" team {other.team}. One network cannot fit both, so training will crash.",
        "Give both teams the same sensors and actions, or each its own Behavior Name.",
        behavior=first.name,
    )


def _message_size(probe: Probe) -> Iterator[Finding]:
    if probe.largest_message > STOCK_MESSAGE_LIMIT:
        yield MESSAGE_SIZE.finding(
            f"One step's observations took {probe.largest_message / 2**20:.1f} MB. mlagents-learn"
            " refuses more than 4 MB, and the player then quits.",
            "Set the image sensors' Compression to PNG, make them smaller, or put fewer agents in"
            " the scene. Or train with mla-learn.",
        )


def _log_complaints(log: str) -> Iterator[Finding]:
    for pattern, advice in _LOG_COMPLAINTS.items():
        if match := re.search(pattern + r"[^\r\n]{0,200}", log):
            yield PLAYER_LOG.finding(f"The build logged: {match[0].strip()}", advice)
