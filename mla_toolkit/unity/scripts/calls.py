"""What a component's callbacks go on to do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mla_toolkit.places import Place
from mla_toolkit.unity.scripts import syntax
from mla_toolkit.unity.scripts.codebase import Codebase
from mla_toolkit.unity.scripts.constants import constant
from mla_toolkit.unity.scripts.declarations import Method
from mla_toolkit.unity.scripts.frame import Frame, Script
from mla_toolkit.unity.scripts.guards import guards
from mla_toolkit.unity.scripts.syntax import kind_of, part, text

if TYPE_CHECKING:
    from tree_sitter import Node

_ENDINGS = ("EndEpisode", "EpisodeInterrupted")
_MESSAGES = ("Awake", "OnEnable", "Start", "Update", "FixedUpdate", "LateUpdate")
_AGENT_CALLBACKS = ("Initialize", "OnEpisodeBegin", "CollectObservations", "OnActionReceived")
_TIME_SCALE = ("Time.timeScale", "UnityEngine.Time.timeScale")
_PARAMETER_READERS = ("GetWithDefault", "RegisterCallback")


@dataclass(frozen=True)
class Reached:
    code: str
    route: tuple[str, ...]  # the methods that lead to it, from the callback on
    place: Place
    always: bool = True


def endings_at_episode_begin(script: Script) -> list[Reached]:
    entry = script.entry("OnEpisodeBegin")
    if entry is None:
        return []
    found = []
    for frame, node in _reachable(entry, set()):
        is_ending = node.type == "invocation_expression" and syntax.called_name(node) in _ENDINGS
        if not is_ending or not frame.is_own_call(node) or frame.candidates(node):
            continue
        conditions = guards(frame, node)
        # A helper's condition may be there for its other callers; the callback's cannot be.
        if not conditions or not (frame.callers or any(guard.never for guard in conditions)):
            found.append(_reached(frame, node, always=not conditions))
    return found


def time_scale_writes(script: Script) -> list[Reached]:
    """Assignments that run whatever the player does, as a pause menu's do not."""
    messages = (m for name in _MESSAGES for m in script.cls.methods(name)[:1] if m.takes(0))
    entries = [
        *(Frame(script, method) for method in messages),
        *map(script.entry, _AGENT_CALLBACKS),
    ]
    seen: set[Method] = set()
    return [
        _reached(frame, node)
        for entry in entries
        if entry
        for frame, node in _reachable(entry, seen)
        if node.type == "assignment_expression"
        and text(part(node, "left")) in _TIME_SCALE
        and not guards(frame, node)
        and _sets_own_value(frame, part(node, "right"))
    ]


def _sets_own_value(frame: Frame, value: Node | None) -> bool:
    """False where the value may be the trainer's own, saved earlier or chosen by mode."""
    if constant(frame, value) is not None:
        return True
    field = frame.field(value) if value else None
    return bool(field and field.is_serialized and not frame.cls.has(r"=\s*Time\.timeScale"))


def parameters_read(codebase: Codebase) -> set[str] | None:
    """The environment parameters that scripts ask for. None where a name is computed."""
    names: set[str] = set()
    for source in codebase.containing(*(rf"{name}\b(?!\s*<)" for name in _PARAMETER_READERS)):
        calls = 0
        for declared in codebase.types_in(source):
            cls = codebase.class_of(declared)
            for member in declared.members if cls else ():
                assert cls is not None
                frame = Frame(Script(codebase, cls), Method("", declared, member))
                keys = [constant(frame, syntax.arguments(call)[0]) for call in _readers(member)]
                if not all(isinstance(key, str) for key in keys):
                    return None
                names.update(map(str, keys))
                calls += len(keys)
        if source.root.has_error or calls < source.code.count("GetWithDefault"):
            return None
    return names


def _readers(member: Node) -> Iterator[Node]:
    for node in syntax.walk(member, skip=("class_declaration", "struct_declaration")):
        is_call = node.type == "invocation_expression" and len(syntax.arguments(node)) == 2
        is_generic = kind_of(part(part(node, "function"), "name")) == "generic_name"
        if is_call and not is_generic and syntax.called_name(node) in _PARAMETER_READERS:
            yield node


def _reachable(frame: Frame, seen: set[Method]) -> Iterator[tuple[Frame, Node]]:
    """The code of a method, and of each own method that it calls unconditionally."""
    if frame.method in seen:
        return
    seen.add(frame.method)
    for node in syntax.walk(frame.method.body):
        yield frame, node
        helper = frame.enter(node) if node.type == "invocation_expression" else None
        if helper and not _is_coroutine(helper.method) and not guards(frame, node):
            yield from _reachable(helper, seen)


def _is_coroutine(method: Method) -> bool:
    return "async" in method.modifiers or bool(syntax.jumps(method.node, ("yield_statement",)))


def _reached(frame: Frame, node: Node, always: bool = True) -> Reached:
    route = tuple(method.name for method in (*frame.callers, frame.method))
    return Reached(" ".join(text(node).split()), route, frame.place(node), always)
