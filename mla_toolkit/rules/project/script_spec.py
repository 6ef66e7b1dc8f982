"""An agent's script against its Behavior Parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.places import Place
from mla_toolkit.rules.behavior.actions import SINGLE_CHOICE_BRANCH
from mla_toolkit.unity.project.agent import Agent
from mla_toolkit.unity.scripts.actions import CONTINUOUS, DISCRETE, ActionUse
from mla_toolkit.unity.scripts.observations import Count
from mla_toolkit.unity.scripts.thresholds import edge_thresholds

OBSERVATION_COUNT = Rule(
    "observation-count-mismatch",
    Severity.ERROR,
    "CollectObservations adds more or fewer values than Space Size.",
    "Unity cuts the values to Space Size or pads them with zeros, with a warning in its own log."
    " Python never knows. Too many is an error, as the policy does not see the rest, and too few a"
    " warning. A float, int or bool is 1 value, a Vector2 2, a Vector3 3 and a Quaternion 4. The"
    " rule is silent unless every path through the method adds the same known number.",
)
ACTION_INDEX = Rule(
    "action-index-out-of-range",
    Severity.ERROR,
    "A script uses an action that Behavior Parameters does not declare.",
    "Indices count from 0, so 2 continuous actions are [0] and [1]. Unity throws an"
    " IndexOutOfRangeException each time, and the rest of the method does not run. In Heuristic,"
    " which training does not call, it is a warning.",
)
UNREAD_ACTION = Rule(
    "unread-action",
    Severity.WARNING,
    "Behavior Parameters declares an action that the script never reads.",
    "The policy spends effort on an action that does nothing. A discrete branch that nothing reads"
    " is usually the one that the Inspector adds by default, which is then said in that branch's"
    " single-choice-branch finding. The rule is silent where the script computes an index or hands"
    " the actions to code that is not followed.",
)
_CONFIRMATION = "That confirms that the branch is left over from the Inspector's default."
UNREACHABLE_THRESHOLD = Rule(
    "unreachable-action-threshold",
    Severity.WARNING,
    "A continuous action is compared with a threshold at or beyond -1 or 1.",
    "PPO and POCA clip their actions, so they often give exactly -1 or 1. SAC squashes them with a"
    " tanh, which only approaches those, so `action >= 1f` works until the trainer becomes SAC."
    " A threshold beyond the range is out of every trainer's reach.",
)

_SQUASHING = ("sac", "hardened_sac")
_MOST_LISTED = 8


def check_observations(agent: Agent, count: Count) -> Iterator[Finding]:
    size, added = agent.vector_size, count.values
    if added == size:
        return
    if size == 0:
        outcome = "With Space Size 0 the sensor is null, so Unity throws a NullReferenceException."
    elif added > size:
        outcome = f"Unity drops the last {_values(added - size)}, and the policy never sees them."
    else:
        outcome = f"Unity pads the other {_values(size - added)} with zeros."
    does = (
        f"CollectObservations adds {_values(added)}"
        if count.place
        else f"{agent.script_name} does not override CollectObservations, so it adds no values"
    )
    where = f" ({agent.vector_place})" if count.place else ""
    yield OBSERVATION_COUNT.finding(
        f"{does}, and the Space Size of '{agent.owner}' is {size}{where}. {outcome}",
        f"Set Behavior Parameters > Vector Observation > Space Size to {added}.",
        count.place or agent.vector_place,
        behavior=agent.name,
        severity=None if added > size else Severity.WARNING,
    )


def check_indices(agent: Agent, use: ActionUse, in_heuristic: bool) -> Iterator[Finding]:
    for kind, (size, noun, field) in _declared(agent).items():
        beyond = [
            a for a in use.accesses if a.kind == kind and a.certain and not 0 <= a.index < size
        ]
        if not beyond:
            continue
        worst = max(beyond, key=lambda access: access.index)
        when = (
            "when the agent is played by hand" if in_heuristic else "at every step that gets there"
        )
        raising = f"Set Behavior Parameters > Actions > {field} to {worst.index + 1}, or correct"
        yield ACTION_INDEX.finding(
            f"{worst.frame.method.name} uses {kind}[{worst.index}], and '{agent.owner}' has {size}"
            f" {noun} ({_place(agent, kind)}). Unity throws an IndexOutOfRangeException {when}.",
            f"{raising if worst.index >= 0 else 'Correct'} the index: the first action is [0].",
            worst.place,
            behavior=agent.name,
            severity=Severity.WARNING if in_heuristic else None,
        )


def with_confirmations_joined(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """A left-over branch that the script never reads is one cause, so it gives one finding."""
    joined: list[Finding | None] = list(findings)
    confirming = {f.place: at for at, f in enumerate(findings) if f.message.endswith(_CONFIRMATION)}
    for at, finding in enumerate(findings):
        if finding.rule == SINGLE_CHOICE_BRANCH.name and finding.place in confirming:
            other = confirming[finding.place]
            joined[at] = replace(finding, message=f"{finding.message} {findings[other].message}")
            joined[other] = None
    return tuple(finding for finding in joined if finding)


def check_unread(agent: Agent, use: ActionUse) -> Iterator[Finding]:
    for kind, (size, noun, field) in _declared(agent).items():
        read = {access.index for access in use.accesses if access.kind == kind}
        # An index beyond the end has its own finding, and is the likely cause of a gap.
        if kind in use.untraced or len(read) >= size or not all(0 <= i < size for i in read):
            continue
        unread = [
            index for index in range(min(size, len(read) + _MOST_LISTED)) if index not in read
        ]
        listed = ", ".join(f"[{index}]" for index in unread)
        listed += " and more" * (len(read) + len(unread) < size)
        left_over = kind == DISCRETE and not read and agent.actions.branches == (1,)
        outcome = _CONFIRMATION if left_over else "The policy explores choices that do nothing."
        renumber = "" if unread[0] == len(read) else " and close the gap in the indices"
        yield UNREAD_ACTION.finding(
            f"'{agent.owner}' has {size} {noun}, and {agent.script_name} never reads"
            f" {kind}{listed}. {outcome}",
            f"Set Behavior Parameters > Actions > {field} to {len(read)}{renumber}"
            + ("." if left_over else ", or use the action in OnActionReceived."),
            _place(agent, kind),
            behavior=agent.name,
        )


def check_thresholds(agent: Agent, use: ActionUse, trainer: str | None) -> Iterator[Finding]:
    for threshold in edge_thresholds(use):
        if threshold.met_by_clipping and trainer not in _SQUASHING:
            continue
        why = (
            f"PPO's clipping reaches -1 and 1, but {agent.name} trains with {trainer}, whose tanh"
            " does not"
            if threshold.met_by_clipping
            else "Actions stay within -1 and 1, under PPO's clipping and SAC's tanh alike"
        )
        yield UNREACHABLE_THRESHOLD.finding(
            f"`{threshold.comparison}` tests continuous action {threshold.index} of"
            f" '{agent.owner}'. {why}, so in practice the outcome never changes.",
            "Use a threshold inside the range, such as 0.5, or make this choice a discrete branch.",
            threshold.place,
            behavior=agent.name,
        )


def _declared(agent: Agent) -> dict[str, tuple[int, str, str]]:
    """For each kind of action: how many there are, what they are called, and the field's label."""
    continuous, branches = agent.actions.continuous, len(agent.actions.branches)
    return {
        CONTINUOUS: (
            continuous,
            "continuous action" + "s" * (continuous != 1),
            "Continuous Actions",
        ),
        DISCRETE: (branches, "discrete branch" + "es" * (branches != 1), "Discrete Branches"),
    }


def _place(agent: Agent, kind: str) -> Place:
    return agent.actions.place if kind == DISCRETE else agent.actions.continuous_place


def _values(count: int) -> str:
    return f"{count} value{'s' * (count != 1)}"
