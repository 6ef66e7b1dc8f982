"""Small questions about tree-sitter's C# nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

FUNCTIONS = frozenset(
    {"lambda_expression", "anonymous_method_expression", "local_function_statement"}
)


def text(node: Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""


def part(node: Node | None, field: str) -> Node | None:
    return node.child_by_field_name(field) if node else None


def children(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"] if node else []


def child(node: Node | None, kind: str) -> Node | None:
    return next((each for each in children(node) if each.type == kind), None)


def kind_of(node: Node | None) -> str:
    return node.type if node else ""


def walk(node: Node | None, skip: Collection[str] = ()) -> Iterator[Node]:
    """A node and all below it, in source order, without entering nodes of the kinds in `skip`."""
    pending = [node] if node else []
    while pending:
        current = pending.pop()
        yield current
        if current.type not in skip:
            pending += reversed(current.named_children)


def contains(outer: Node | None, inner: Node) -> bool:
    return bool(outer and outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte)


def jumps(node: Node, kinds: Collection[str]) -> list[Node]:
    """The statements of these kinds that belong to this function, not to one nested in it."""
    return [each for each in walk(node, skip=FUNCTIONS) if each.type in kinds]


def operator(node: Node) -> str:
    return next((each.type for each in node.children if not each.is_named), "")


def simple_name(node: Node | None) -> str:
    """The last identifier of `A.B.C<T>` or `a.b`."""
    while node and node.type != "identifier":
        inner = child(node, "identifier") if node.type == "generic_name" else part(node, "name")
        if inner is None:
            break
        node = inner
    return text(node)


def without_parentheses(node: Node | None) -> Node | None:
    while kind_of(node) == "parenthesized_expression":
        node = next(iter(children(node)), None)
    return node


def arguments(call: Node | None) -> list[Node]:
    """The argument expressions of a call or an indexer."""
    listed = part(call, "arguments") or part(call, "subscript")
    return [children(argument)[-1] for argument in children(listed) if children(argument)]


def has_named_arguments(call: Node) -> bool:
    return any(part(argument, "name") for argument in children(part(call, "arguments")))


def receiver(call: Node) -> Node | None:
    """The `a` of `a.F()`."""
    return part(part(call, "function"), "expression")


def called_name(call: Node) -> str:
    return simple_name(part(call, "function"))


def modifiers(declaration: Node) -> frozenset[str]:
    return frozenset(text(each) for each in children(declaration) if each.type == "modifier")


def attributes(declaration: Node) -> frozenset[str]:
    lists = [each for each in children(declaration) if each.type == "attribute_list"]
    names = (simple_name(part(each, "name")) for listed in lists for each in children(listed))
    return frozenset(name.removesuffix("Attribute") for name in names)


def initializer(declarator: Node) -> Node | None:
    parts = children(declarator)
    return parts[-1] if len(parts) > 1 else None


def is_written(use: Node) -> bool:
    """Whether this use of a variable changes it."""
    parent = use.parent
    if parent is None:
        return False
    if parent.type == "assignment_expression":
        return part(parent, "left") == use
    if parent.type in ("prefix_unary_expression", "postfix_unary_expression"):
        return operator(parent) in ("++", "--")
    if parent.type == "argument" and parent.parent:
        in_tuple = parent.parent.type == "tuple_expression" and is_written(parent.parent)
        return in_tuple or operator(parent) in ("ref", "out")
    return False
