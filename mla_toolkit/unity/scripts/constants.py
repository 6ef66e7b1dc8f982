"""The values of expressions that are the same on every run."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mla_toolkit.unity.scripts import syntax
from mla_toolkit.unity.scripts.codebase import Class
from mla_toolkit.unity.scripts.declarations import Field, Method
from mla_toolkit.unity.scripts.frame import Frame, Script
from mla_toolkit.unity.scripts.syntax import child, children, kind_of, part, text

if TYPE_CHECKING:
    from tree_sitter import Node

Constant = bool | int | float | str

_LARGEST = 2**31
_MOST_STEPS = 500  # constants can refer to each other in a circle
_OPERATIONS: dict[str, Callable[[Any, Any], Constant]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": operator.and_,
    "||": operator.or_,
}


def constant(frame: Frame, node: Node | None) -> Constant | None:
    return _Evaluation().value(frame, node)


def integer(frame: Frame, node: Node | None) -> int | None:
    value = constant(frame, node)
    return value if type(value) is int else None


def array_length(frame: Frame, node: Node | None) -> int | None:
    return _Evaluation().length(frame, node)


class _Evaluation:
    def __init__(self) -> None:
        self._steps = 0

    def value(self, frame: Frame, node: Node | None) -> Constant | None:
        node = self._step(node)
        if node is None:
            return None
        if node.type.endswith("_literal"):
            return _literal(node)
        if node.type == "binary_expression":
            left, right = (self.value(frame, part(node, side)) for side in ("left", "right"))
            return _binary(syntax.operator(node), left, right)
        if node.type == "prefix_unary_expression":
            return _unary(syntax.operator(node), self.value(frame, children(node)[0]))
        if node.type == "cast_expression":
            return _converted(self.value(frame, part(node, "value")), text(part(node, "type")))
        if node.type == "member_access_expression":
            holder, name = part(node, "expression"), syntax.simple_name(node)
            if name == "Length":
                return self.length(frame, holder)
            if (named := frame.named_class(holder)) and named.parts[0].node.type.startswith("enum"):
                return _enum_value(named, name)
        return self._variable(frame, node)

    def length(self, frame: Frame, node: Node | None) -> int | None:
        """The length of an array. Lists can grow unseen, so theirs is never known."""
        node = self._step(node)
        if node is None:
            return None
        if node.type.endswith("array_creation_expression"):
            sizes = children(part(part(node, "type"), "rank"))
            if not sizes:
                return self.length(frame, child(node, "initializer_expression"))
            size = self.value(frame, sizes[0]) if len(sizes) == 1 else None
            return size if type(size) is int else None
        if node.type == "initializer_expression":
            items = children(node)
            nested = any(item.type == node.type or frame.depends_on_symbols(item) for item in items)
            return None if nested else len(items)
        field = _fixed_field(frame, node)
        if field and field.is_serialized:
            is_array = kind_of(field.type) == "array_type"
            saved = _saved(frame, field, f"{field.name}.Array.size") if is_array else None
            return int(saved) if saved and saved.isdecimal() else None
        return self.length(*_definition(frame, node))

    def _variable(self, frame: Frame, node: Node) -> Constant | None:
        field = _fixed_field(frame, node)
        if field and field.is_serialized:
            return _converted(_number(_saved(frame, field, field.name) or ""), text(field.type))
        value = self.value(*_definition(frame, node))
        return _converted(value, "float") if field and text(field.type) == "float" else value

    def _step(self, node: Node | None) -> Node | None:
        self._steps += 1
        return syntax.without_parentheses(node) if self._steps <= _MOST_STEPS else None


def _definition(frame: Frame, node: Node) -> tuple[Frame, Node | None]:
    """The expression that a variable holds for its whole life, and where to evaluate that."""
    if field := _fixed_field(frame, node):
        script = frame.script
        if not _is_own(frame, field) and (owner := script.codebase.class_of(field.owner)):
            script = Script(script.codebase, owner)
        return Frame(script, Method(field.name, field.owner, field.declaration)), field.initializer
    local = frame.method.local(node) if node.type == "identifier" else None
    if local is None or frame.depends_on_symbols(local.name):
        return frame, None
    changes = any(syntax.is_written(use) for use in frame.method.uses(node))
    return frame, None if changes else local.initializer


def _fixed_field(frame: Frame, node: Node) -> Field | None:
    field = frame.field(node)
    if field is None or field.owner.source.depends_on_symbols(field.declaration):
        return None
    modifiers = syntax.modifiers(field.declaration)
    if field.is_property:
        overridable = modifiers & {"virtual", "abstract", "override"}
        return None if overridable or field.initializer is None else field
    codebase = frame.script.codebase
    owner = codebase.class_of(field.owner)
    fixed = "const" in modifiers or (owner and codebase.is_never_assigned(field, owner))
    return field if fixed else None


def _is_own(frame: Frame, field: Field) -> bool:
    return any(field.owner in ancestor.parts for ancestor in frame.script.cls.lineage)


def _saved(frame: Frame, field: Field, path: str) -> str | None:
    return frame.script.saved(path) if _is_own(frame, field) else None


def _literal(node: Node) -> Constant | None:
    spelled = text(node)
    if node.type == "boolean_literal":
        return spelled == "true"
    if node.type == "string_literal":
        return None if "\\" in spelled else spelled[1:-1]
    number = _number(spelled.replace("_", "").rstrip("fFdDmM")) if "x" not in spelled else None
    return _converted(number, "float") if node.type == "real_literal" else number


def _number(spelled: str) -> int | float | None:
    if re.fullmatch(r"-?\d{1,10}", spelled):
        return int(spelled)
    return float(spelled) if re.fullmatch(r"-?\d*\.?\d+(?:[eE][-+]?\d+)?", spelled) else None


def _converted(value: Constant | None, type_name: str) -> Constant | None:
    if value is None or isinstance(value, str) or abs(value) > _LARGEST:
        return None
    convert = {"int": int, "float": float, "double": float, "bool": bool}.get(type_name)
    return convert(value) if convert else None


def _unary(sign: str, value: Constant | None) -> Constant | None:
    if isinstance(value, bool):
        return not value if sign == "!" else None
    return {"-": -value, "+": value}.get(sign) if isinstance(value, int | float) else None


def _binary(sign: str, left: Constant | None, right: Constant | None) -> Constant | None:
    if isinstance(left, str) and isinstance(right, str):
        return left + right if sign == "+" else None
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        return None
    if sign in ("&&", "||") and not (isinstance(left, bool) and isinstance(right, bool)):
        return None
    result = _OPERATIONS[sign](left, right) if sign in _OPERATIONS else None
    return result if isinstance(result, int | float) and abs(result) <= _LARGEST else None


def _enum_value(enum: Class, name: str) -> int | None:
    declared = enum.parts[0]
    value: int | float | None = -1
    for member in declared.members:
        if declared.source.depends_on_symbols(member):
            return None
        if given := part(member, "value"):
            value = _number(text(given))
        elif value is not None:
            value += 1
        if text(part(member, "name")) == name:
            return value if isinstance(value, int) else None
    return None
