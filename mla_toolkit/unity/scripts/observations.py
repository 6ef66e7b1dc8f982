"""How many values CollectObservations adds."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mla_toolkit.places import Place
from mla_toolkit.unity.scripts import syntax
from mla_toolkit.unity.scripts.constants import array_length, constant, integer
from mla_toolkit.unity.scripts.frame import Frame, Script
from mla_toolkit.unity.scripts.static_types import type_of
from mla_toolkit.unity.scripts.syntax import children, kind_of, part, text
from mla_toolkit.unity.scripts.unity_api import SCALAR

if TYPE_CHECKING:
    from tree_sitter import Node

_SIZES = {SCALAR: 1, "Vector2": 2, "Vector3": 3, "Quaternion": 4}
_RETURN = "return_statement"
_LEAVING_A_LOOP = ("break_statement", "continue_statement", _RETURN)
_MOST_PATHS = 64


@dataclass(frozen=True)
class Count:
    values: int
    place: Place | None  # of CollectObservations; None where the script does not override it


class _Unsure(Exception):
    pass


def count_observations(script: Script) -> Count | None:
    """None unless every path through the method adds the same, known number of values."""
    frame = script.entry("CollectObservations")
    if frame is None:
        return Count(0, None)
    try:
        return Count(_Counter(frame, 0, {}).total(), frame.method.place)
    except _Unsure:
        return None


class _Counter:
    """Follows one method, keeping the set of counts that its paths have reached."""

    def __init__(self, frame: Frame, index: int, totals: dict[object, int]) -> None:
        sensor = frame.parameter(index)
        if sensor is None or frame.depends_on_symbols(frame.method.node):
            raise _Unsure
        self._frame, self._totals = frame, totals
        self._uses = frame.method.uses(sensor)
        self._starts = [use.start_byte for use in self._uses]
        self._returned: set[int] = set()

    def total(self) -> int:
        body = self._frame.method.body
        if body is None or syntax.jumps(body, ("goto_statement", "yield_statement")):
            raise _Unsure
        if any(map(self._frame.depends_on_symbols, self._uses + syntax.jumps(body, (_RETURN,)))):
            raise _Unsure
        return _only(self._after(body, {0}) | self._returned)

    def _uses_in(self, node: Node | None) -> list[Node]:
        if node is None:
            return []
        first, last = (bisect_left(self._starts, at) for at in (node.start_byte, node.end_byte))
        return self._uses[first:last]

    def _after(self, node: Node | None, counts: set[int]) -> set[int]:
        if node is None or not counts:
            return counts
        if len(counts) > _MOST_PATHS:
            raise _Unsure
        if node.type == "block":
            for statement in children(node):
                counts = self._after(statement, counts)
            return counts
        if node.type == "if_statement":
            return self._after_if(node, counts)
        if self._uses_in(node):
            added = self._added_by(node)
            return {count + added for count in counts}
        if syntax.jumps(node, (_RETURN,)):
            self._returned |= counts
        return set() if node.type in (_RETURN, "throw_statement") else counts

    def _after_if(self, node: Node, counts: set[int]) -> set[int]:
        condition = part(node, "condition")
        if self._uses_in(condition):
            raise _Unsure
        known = constant(self._frame, condition)
        taken = self._after(part(node, "consequence"), counts) if known is not False else set()
        skipped = self._after(part(node, "alternative"), counts) if known is not True else set()
        return taken | skipped

    def _added_by(self, node: Node) -> int:
        if node.type in ("expression_statement", "arrow_expression_clause"):
            return self._added_by_call(children(node)[0])
        body = part(node, "body")
        if body is None or len(self._uses_in(body)) != len(self._uses_in(node)):
            raise _Unsure
        if node.type == "for_statement":
            rounds = _rounds(self._frame, node)
        elif node.type == "foreach_statement":
            rounds = array_length(self._frame, part(node, "right"))
        else:
            raise _Unsure
        if rounds is None or syntax.jumps(body, _LEAVING_A_LOOP):
            raise _Unsure
        return rounds * _only(self._after(body, {0}))

    def _added_by_call(self, call: Node) -> int:
        uses, arguments = self._uses_in(call), syntax.arguments(call)
        if call.type != "invocation_expression" or len(uses) != 1:
            raise _Unsure
        if syntax.receiver(call) == uses[0] and not syntax.has_named_arguments(call):
            return _added(self._frame, syntax.called_name(call), arguments)
        if self._frame.reaches_the_package(call):
            return 0
        helper = self._frame.enter(call)
        if helper is None or uses[0] not in arguments:
            raise _Unsure
        key = (helper.method, index := arguments.index(uses[0]))
        if key not in self._totals:
            self._totals[key] = _Counter(helper, index, self._totals).total()
        return self._totals[key]


def _only(counts: set[int]) -> int:
    if len(counts) != 1:
        raise _Unsure
    return counts.pop()


def _added(frame: Frame, method: str, arguments: list[Node]) -> int:
    added = None
    if method == "AddOneHotObservation" and len(arguments) == 2:
        added = integer(frame, arguments[1])
    elif method == "AddObservation" and len(arguments) == 1:
        added = _SIZES.get(observed := type_of(frame, arguments[0]) or "")
        if observed == f"{SCALAR}[]":
            added = array_length(frame, arguments[0])
    if added is None or added < 0:
        raise _Unsure
    return added


def _rounds(frame: Frame, loop: Node) -> int | None:
    """How often `for (int i = A; i < B; i++)` runs."""
    declarators = children(part(loop, "initializer"))[1:]
    condition, updates = part(loop, "condition"), loop.children_by_field_name("update")
    if len(declarators) != 1 or len(updates) != 1 or condition is None:
        return None
    counter = part(declarators[0], "name")
    if counter is None or kind_of(condition) != "binary_expression":
        return None
    name, comparison = text(counter), syntax.operator(condition)
    counts_up = text(updates[0]).replace(" ", "") in (f"{name}++", f"++{name}", f"{name}+=1")
    writes = sum(map(syntax.is_written, frame.method.uses(counter)))
    if not counts_up or writes != 1 or text(part(condition, "left")) != name:
        return None
    start = integer(frame, syntax.initializer(declarators[0]))
    end = integer(frame, part(condition, "right"))
    if start is None or end is None or comparison not in ("<", "<="):
        return None
    return max(0, end - start + (comparison == "<="))
