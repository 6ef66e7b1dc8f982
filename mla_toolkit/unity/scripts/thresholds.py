"""Comparisons of a continuous action with a threshold at or beyond the edge of its range."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mla_toolkit.places import Place
from mla_toolkit.unity.scripts import syntax
from mla_toolkit.unity.scripts.actions import CONTINUOUS, ActionUse
from mla_toolkit.unity.scripts.constants import constant
from mla_toolkit.unity.scripts.frame import Frame
from mla_toolkit.unity.scripts.guards import guards
from mla_toolkit.unity.scripts.syntax import kind_of, part, text

if TYPE_CHECKING:
    from tree_sitter import Node

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_MOST_STEPS = 500


@dataclass(frozen=True)
class Threshold:
    index: int
    comparison: str  # as written
    place: Place
    met_by_clipping: bool  # exactly 1 or -1 changes its outcome; else no action in range does


def edge_thresholds(use: ActionUse) -> list[Threshold]:
    found: list[Threshold] = []
    for access in use.accesses:
        if access.kind == CONTINUOUS:
            found += _comparisons(access.index, access.frame, access.node)
    return found


def _comparisons(index: int, frame: Frame, action: Node) -> Iterator[Threshold]:
    holders = [(frame, action)]
    for frame, node in holders:
        parent = node.parent
        if parent is None or len(holders) > _MOST_STEPS:
            return
        if parent.type == "binary_expression" and syntax.operator(parent) in _MIRRORED:
            if threshold := _judge(index, frame, parent, node):
                yield threshold
        else:
            holders += _next_holders(frame, node, parent)


def _next_holders(frame: Frame, node: Node, parent: Node) -> list[tuple[Frame, Node]]:
    """The expressions that take on the value of `node`, with its range unchanged."""
    is_float_cast = parent.type == "cast_expression" and text(part(parent, "type")) == "float"
    if parent.type == "parenthesized_expression" or is_float_cast:
        return [(frame, parent)]
    if parent.type == "variable_declarator":
        return _reads(frame, part(parent, "name"), writes=0)
    if parent.type == "assignment_expression" and syntax.operator(parent) == "=":
        target = part(parent, "left")
        if kind_of(target) == "identifier" and target != node and not guards(frame, parent):
            reads = _reads(frame, target, writes=1)
            return [(frame, read) for _, read in reads if read.start_byte > parent.end_byte]
    call = parent.parent.parent if parent.type == "argument" and parent.parent else None
    if call is None or call.type != "invocation_expression":
        return []
    arguments = syntax.arguments(call)
    if _keeps_range(frame, call) and arguments[0] == node:
        return [(frame, call)]
    helper = frame.enter(call)
    return _reads(helper, helper.parameter(arguments.index(node)), writes=0) if helper else []


def _reads(frame: Frame, name: Node | None, writes: int) -> list[tuple[Frame, Node]]:
    uses = frame.method.uses(name) if name else []
    reads = [(frame, use) for use in uses if not syntax.is_written(use)]
    return reads if len(uses) - len(reads) == writes else []


def _keeps_range(frame: Frame, call: Node) -> bool:
    name, bounds = syntax.called_name(call), syntax.arguments(call)[1:]
    if syntax.simple_name(syntax.receiver(call)) not in ("Mathf", "Math", "MathF"):
        return False
    return name == "Abs" or (name == "Clamp" and [constant(frame, b) for b in bounds] == [-1, 1])


def _judge(index: int, frame: Frame, comparison: Node, action: Node) -> Threshold | None:
    on_left = part(comparison, "left") == action
    other = part(comparison, "right" if on_left else "left")
    limit = constant(frame, other)
    if isinstance(limit, bool | str) or limit is None or abs(limit) < 1:
        return None
    if any(guard.never for guard in guards(frame, comparison)):
        return None
    sign = syntax.operator(comparison) if on_left else _MIRRORED[syntax.operator(comparison)]
    outward = _MIRRORED[sign] if limit < 0 else sign  # as if the limit were positive
    at_edge = abs(limit) == 1 and outward in (">=", "<", "==", "!=")
    if not at_edge and (outward in ("<", "<=") or _only_limits(comparison, action, other)):
        return None
    return Threshold(index, " ".join(text(comparison).split()), frame.place(comparison), at_edge)


def _only_limits(comparison: Node, action: Node, limit: Node | None) -> bool:
    """Whether the comparison clamps or reports a value out of range, and so need never be true."""
    node = comparison
    while node.parent and node.parent.type in ("binary_expression", "parenthesized_expression"):
        node = node.parent
    outcome = part(node.parent, "consequence")
    if kind_of(node.parent) == "conditional_expression":
        otherwise = syntax.walk(part(node.parent, "alternative"))
        return any(text(each) == text(action) for each in otherwise)
    for each in syntax.walk(outcome):
        if each.type == "throw_statement" or text(each) == "Debug":
            return True
        if each.type == "assignment_expression" and text(part(each, "right")) == text(limit):
            return _copies(action, part(each, "left"))
    return False


def _copies(action: Node, variable: Node | None) -> bool:
    """Whether some statement of the method also gives `variable` the action itself."""
    method = action
    while method.parent and method.type != "method_declaration":
        method = method.parent
    return f"{text(variable)}={text(action)};".replace(" ", "") in text(method).replace(" ", "")
