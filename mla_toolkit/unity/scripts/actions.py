"""Where a script reads or writes its actions."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from mla_toolkit.places import Place
from mla_toolkit.unity.scripts import syntax
from mla_toolkit.unity.scripts.constants import integer
from mla_toolkit.unity.scripts.declarations import Local
from mla_toolkit.unity.scripts.frame import Frame, Script
from mla_toolkit.unity.scripts.guards import Guard, guards
from mla_toolkit.unity.scripts.syntax import kind_of, part, text

if TYPE_CHECKING:
    from tree_sitter import Node

CONTINUOUS, DISCRETE = "ContinuousActions", "DiscreteActions"
_BOTH = "ActionBuffers"
_MOST_CALLS = 200


@dataclass(frozen=True)
class Access:
    """An action, picked by a constant index."""

    kind: str
    index: int
    frame: Frame
    node: Node
    certain: bool  # it runs on this agent, not only under some setting or mode

    @property
    def place(self) -> Place:
        return self.frame.place(self.node)


@dataclass
class ActionUse:
    place: Place | None = None  # of the method; None where the script does not override it
    accesses: list[Access] = field(default_factory=list)
    untraced: set[str] = field(default_factory=set)  # kinds that it may use in further ways


def trace_actions(script: Script, method: str) -> ActionUse:
    """Follow the buffers of OnActionReceived or Heuristic through aliases and helpers."""
    frame = script.entry(method)
    if frame is None:
        return ActionUse()
    name = frame.parameter(0)
    if name is None or frame.method.signature != (_BOTH,):  # packages before 1.4 pass a float[]
        return ActionUse(untraced={CONTINUOUS, DISCRETE})
    if frame.depends_on_symbols(frame.method.node):
        return ActionUse(untraced={CONTINUOUS, DISCRETE})
    return _Tracer(frame, name).trace()


class _Tracer:
    def __init__(self, entry: Frame, buffers: Node) -> None:
        self._entry, self._buffers = entry, buffers
        self._use = ActionUse(entry.method.place)
        self._measured: set[str] = set()
        self._holding_actions: set[Local | None] = set()
        self._calls = 0

    def trace(self) -> ActionUse:
        self._follow_variable(self._entry, self._buffers, _BOTH, certain=True)
        # Code that asks for the length presumably keeps within it.
        self._use.accesses = [
            replace(access, certain=False) if access.kind in self._measured else access
            for access in self._use.accesses
        ]
        return self._use

    def _follow_variable(self, frame: Frame, name: Node, kind: str, certain: bool) -> None:
        uses = frame.method.uses(name)
        if any(map(syntax.is_written, uses)):
            self._lose(kind)
            return
        self._holding_actions.add(frame.method.local(name))
        for use in uses:
            self._follow(frame, use, kind, certain)

    def _follow(self, frame: Frame, node: Node, kind: str, certain: bool) -> None:
        """`node` is the buffers or one of their segments. See what is done with it."""
        parent = node.parent
        assert parent is not None
        member = syntax.simple_name(parent) if parent.type == "member_access_expression" else None
        if parent.type == "parenthesized_expression":
            self._follow(frame, parent, kind, certain)
        elif kind == _BOTH and member in (CONTINUOUS, DISCRETE):
            self._follow(frame, parent, member, certain)
        elif member in ("Length", "IsEmpty"):
            self._measured.add(kind)
        elif member == "Clear":
            return
        elif parent.type == "element_access_expression":
            self._index(frame, parent, kind, certain)
        elif parent.type == "variable_declarator" and (alias := part(parent, "name")):
            self._follow_variable(frame, alias, kind, certain)
        elif parent.type == "argument" and parent.parent and (call := parent.parent.parent):
            self._pass_on(frame, call, node, kind, certain)
        else:
            self._lose(kind)

    def _index(self, frame: Frame, access: Node, kind: str, certain: bool) -> None:
        index = integer(frame, next(iter(syntax.arguments(access)), None))
        if index is None or kind == _BOTH:
            self._lose(kind)
            return
        certain = certain and self._runs(frame, access)
        self._use.accesses.append(Access(kind, index, frame, access, certain))
        if kind_of(access.parent) == "variable_declarator":
            name = part(access.parent, "name")
            self._holding_actions.add(frame.method.local(name) if name else None)

    def _pass_on(self, frame: Frame, call: Node, node: Node, kind: str, certain: bool) -> None:
        if call.type == "invocation_expression" and frame.reaches_the_package(call):
            return
        self._calls += 1
        helper = frame.enter(call) if call.type == "invocation_expression" else None
        name = helper and helper.parameter(syntax.arguments(call).index(node))
        if helper and name and self._calls <= _MOST_CALLS:
            self._follow_variable(helper, name, kind, certain and self._runs(frame, call))
        else:
            self._lose(kind)

    def _lose(self, kind: str) -> None:
        self._use.untraced |= {CONTINUOUS, DISCRETE} if kind == _BOTH else {kind}

    def _runs(self, frame: Frame, node: Node) -> bool:
        return all(self._will_open(frame, guard) for guard in guards(frame, node))

    def _will_open(self, frame: Frame, guard: Guard) -> bool:
        """Whether a guard cannot be a switch between two ways of setting the agent up."""
        if guard.never:
            return False
        if frame.method is self._entry.method:
            uses = frame.method.uses(self._buffers)
            if all(map(guard.covers, uses)):
                return True  # were it always shut, the agent would not act at all
        names = [
            node
            for node in syntax.walk(guard.condition)
            if node.type == "identifier" and text(node) not in (CONTINUOUS, DISCRETE)
        ]
        holding = self._holding_actions - {None}
        return bool(names) and all(frame.method.local(name) in holding for name in names)
