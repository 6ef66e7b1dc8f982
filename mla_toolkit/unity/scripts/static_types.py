"""The static type of an expression, where declarations and the Unity API leave no doubt.

Types are spelled as names: "float" for any number or bool, "Vector3", and "Vector3[]" for arrays
and lists. None is a type that is not known.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mla_toolkit.unity.scripts import syntax, unity_api
from mla_toolkit.unity.scripts.declarations import Local, Method
from mla_toolkit.unity.scripts.frame import Frame
from mla_toolkit.unity.scripts.syntax import child, children, kind_of, part, text
from mla_toolkit.unity.scripts.unity_api import SCALAR

if TYPE_CHECKING:
    from tree_sitter import Node

_SCALAR_NODES = frozenset(
    {"integer_literal", "real_literal", "boolean_literal", "is_expression", "is_pattern_expression"}
)
_COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!=", "&&", "||"})
_VECTORS = ("Vector2", "Vector3")
_LISTS = frozenset({"List", "IList", "IReadOnlyList"})


def type_of(frame: Frame, node: Node | None) -> str | None:
    node = syntax.without_parentheses(node)
    if node is None:
        return None
    if node.type in _SCALAR_NODES:
        return SCALAR
    if node.type in ("cast_expression", "object_creation_expression", "array_creation_expression"):
        return _spelled(part(node, "type"))
    if node.type == "implicit_array_creation_expression":
        items = children(child(node, "initializer_expression"))
        return f"{SCALAR}[]" if items and type_of(frame, items[0]) == SCALAR else None
    if node.type in ("prefix_unary_expression", "postfix_unary_expression"):
        negation = node.type.startswith("prefix") and syntax.operator(node) == "!"
        return SCALAR if negation else type_of(frame, children(node)[0])
    if node.type == "binary_expression":
        left, right = (type_of(frame, part(node, side)) for side in ("left", "right"))
        return _binary(syntax.operator(node), left, right)
    if node.type == "conditional_expression":
        arms = {type_of(frame, part(node, arm)) for arm in ("consequence", "alternative")}
        return SCALAR if SCALAR in arms else arms.pop() if len(arms) == 1 else None
    if node.type == "element_access_expression":
        return _element(type_of(frame, part(node, "expression")))
    if node.type == "invocation_expression":
        return _result(frame, node)
    return _variable(frame, node)


def _spelled(node: Node | None) -> str | None:
    if node is None or node.type == "implicit_type":
        return None
    name = syntax.simple_name(node)
    if node.type == "array_type" or name in _LISTS:
        element = _spelled(part(node, "type") or _type_argument(node))
        return f"{element}[]" if element else None
    return SCALAR if name in unity_api.SCALARS else name


def _type_argument(node: Node | None) -> Node | None:
    generic = node if kind_of(node) == "generic_name" else part(node, "name")
    return next(iter(children(child(generic, "type_argument_list"))), None)


def _element(collection: str | None) -> str | None:
    if collection in (*_VECTORS, "Quaternion"):
        return SCALAR
    return collection[:-2] if collection and collection.endswith("[]") else None


def _binary(sign: str, left: str | None, right: str | None) -> str | None:
    if sign in _COMPARISONS:
        return SCALAR
    if left == right:
        return left
    if sign in ("+", "-"):  # both sides are of one kind, so either tells
        return None if left and right else left or right
    if sign == "*" and right in _VECTORS:
        return {SCALAR: right, "Quaternion": "Vector3"}.get(left or "")
    if sign in ("*", "/") and left in _VECTORS:
        return left
    return SCALAR if sign in ("/", "%") and left == SCALAR and right is None else None


def _variable(frame: Frame, node: Node) -> str | None:
    if node.type == "identifier" and (local := frame.method.local(node)):
        return _local(frame, local, node)
    if field := frame.field(node):
        return _spelled(field.type)
    holder, name = part(node, "expression"), syntax.simple_name(node)
    if node.type == "identifier" or kind_of(holder) in ("this", "base"):
        return unity_api.ON_AGENT.get(name)
    return _member(frame, holder, name) if node.type == "member_access_expression" else None


def _local(frame: Frame, local: Local, use: Node) -> str | None:
    declaration = local.declaration
    if frame.depends_on_symbols(declaration):
        return None
    holder = declaration.parent if declaration.type == "variable_declarator" else declaration
    if spelled := _spelled(part(holder, "type")):
        return spelled
    if declaration.type == "foreach_statement":
        collection = part(declaration, "right")
        return None if syntax.contains(collection, use) else _element(type_of(frame, collection))
    # Only C# that does not compile uses a variable before its initializer has ended.
    if use.start_byte < declaration.end_byte:
        return None
    if local not in frame.method.inferred:
        frame.method.inferred[local] = type_of(frame, local.initializer)
    return frame.method.inferred[local]


def _result(frame: Frame, call: Node) -> str | None:
    name, count = syntax.called_name(call), len(syntax.arguments(call))
    if candidates := frame.candidates(call):
        return _returned(candidates)
    if name in ("GetComponent", "GetComponentInParent", "GetComponentInChildren"):
        return _spelled(_type_argument(part(call, "function")))
    if frame.is_own_call(call):
        return unity_api.ON_AGENT.get(name)
    return _member(frame, syntax.receiver(call), name, count)


def _member(frame: Frame, holder: Node | None, name: str, count: int | None = None) -> str | None:
    """The type of `holder.name`, or with `count` arguments, of `holder.name(...)`."""
    holder_type = type_of(frame, holder) or _type_named(frame, holder)
    if own := frame.find_class(holder_type or ""):
        if count is not None:
            return _returned([method for method in own.methods(name) if method.takes(count)])
        if field := own.field(name):
            return _spelled(field.type)
        return unity_api.ON_AGENT.get(name)
    if holder_type in unity_api.ALWAYS_SCALAR:
        return SCALAR
    return unity_api.MEMBERS.get(holder_type or "", {}).get(name) or unity_api.ON_ANYTHING.get(name)


def _type_named(frame: Frame, node: Node | None) -> str | None:
    """The type that stands before a static member, as in `Vector3.zero`."""
    if node is None:
        return None
    if text(part(node, "expression")) in ("UnityEngine", "System"):
        return syntax.simple_name(node)
    is_free = node.type == "identifier" and not (frame.method.local(node) or frame.field(node))
    return text(node) if is_free else None


def _returned(methods: list[Method]) -> str | None:
    results = {_spelled(part(method.node, "returns")) for method in methods}
    return results.pop() if len(results) == 1 else None
