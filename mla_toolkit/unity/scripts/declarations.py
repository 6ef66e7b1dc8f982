"""The types that a C# file declares, with their members."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from mla_toolkit.places import Place
from mla_toolkit.unity.scripts import syntax
from mla_toolkit.unity.scripts.source import ScriptFile
from mla_toolkit.unity.scripts.syntax import child, children, kind_of, part, text

if TYPE_CHECKING:
    from tree_sitter import Node

_TYPES = frozenset({"class_declaration", "struct_declaration", "enum_declaration"})
_NAMESPACES = frozenset({"namespace_declaration", "file_scoped_namespace_declaration"})
_SCOPES = syntax.FUNCTIONS | {
    "block",
    "for_statement",
    "foreach_statement",
    "method_declaration",
    "switch_body",
}
_DECLARING = frozenset(
    {
        "variable_declarator",
        "parameter",
        "parameter_list",  # holds the name of a `params` parameter
        "declaration_expression",
        "declaration_pattern",
        "parenthesized_variable_designation",
        "tuple_pattern",
        "catch_declaration",
        "local_function_statement",
    }
)


@dataclass(frozen=True, eq=False)
class Field:
    """A field or a property."""

    name: str
    owner: TypePart
    declaration: Node
    type: Node | None
    initializer: Node | None

    @property
    def is_property(self) -> bool:
        return self.declaration.type == "property_declaration"

    @property
    def is_serialized(self) -> bool:
        modifiers, attributes = (
            syntax.modifiers(self.declaration),
            syntax.attributes(self.declaration),
        )
        unsaved = modifiers & {"const", "static", "readonly"} or "NonSerialized" in attributes
        if unsaved or self.is_property:
            return False
        return "public" in modifiers or "SerializeField" in attributes


@dataclass(frozen=True, eq=False)
class Local:
    """A local variable or a parameter."""

    name: Node
    scope: Node

    @property
    def declaration(self) -> Node:
        return self.name.parent or self.name

    @property
    def initializer(self) -> Node | None:
        declared = self.declaration
        return syntax.initializer(declared) if declared.type == "variable_declarator" else None


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    owner: TypePart
    node: Node

    @property
    def body(self) -> Node | None:
        return part(self.node, "body")

    @cached_property
    def modifiers(self) -> frozenset[str]:
        return syntax.modifiers(self.node)

    @cached_property
    def parameters(self) -> list[Node]:
        return [
            each for each in children(part(self.node, "parameters")) if each.type == "parameter"
        ]

    @cached_property
    def signature(self) -> tuple[str, ...]:
        return tuple(syntax.simple_name(part(each, "type")) for each in self.parameters)

    @property
    def place(self) -> Place:
        return self.owner.source.place(part(self.node, "name") or self.node)

    @cached_property
    def exits(self) -> list[Node]:
        """The statements at which it may stop before its end."""
        kinds = ("return_statement", "throw_statement", "goto_statement", "yield_statement")
        return syntax.jumps(self.node, kinds)

    @cached_property
    def inferred(self) -> dict[Local, str | None]:
        """The types of its `var` locals, as they are worked out."""
        return {}

    def takes(self, count: int) -> bool:
        required = sum(syntax.operator(each) != "=" for each in self.parameters)
        variadic = part(part(self.node, "parameters"), "name") is not None
        return required <= count and (variadic or count <= len(self.parameters))

    def local(self, use: Node) -> Local | None:
        """The local or parameter that an identifier refers to."""
        visible = [v for v in self._names[0].get(text(use), ()) if syntax.contains(v.scope, use)]
        return max(visible, key=lambda variable: variable.scope.start_byte, default=None)

    def uses(self, name: Node) -> list[Node]:
        """Every use of the variable that `name` declares or refers to, in source order."""
        return self._uses.get((text(name), self.local(name)), [])

    @cached_property
    def _uses(self) -> dict[tuple[str, Local | None], list[Node]]:
        uses = defaultdict(list)
        for name, nodes in self._names[1].items():
            for node in nodes:
                uses[name, self.local(node)].append(node)
        return uses

    @cached_property
    def _names(self) -> tuple[dict[str, list[Local]], dict[str, list[Node]]]:
        declared, used = defaultdict(list), defaultdict(list)
        for node in syntax.walk(self.node):
            if node.type not in ("identifier", "implicit_parameter") or not node.parent:
                continue
            if _declares(node, node.parent):
                declared[text(node)].append(Local(node, _scope(node.parent)))
            elif part(node.parent, "name") != node:
                used[text(node)].append(node)
        return declared, used


def _declares(name: Node, parent: Node) -> bool:
    if parent.type == "foreach_statement":
        return part(parent, "left") == name
    named = parent.type in _DECLARING and name in parent.children_by_field_name("name")
    return named or name.type == "implicit_parameter"


def _scope(declaration: Node) -> Node:
    node = declaration
    if node.type == "local_function_statement" and node.parent:
        node = node.parent
    while node.type not in _SCOPES and node.parent:
        node = node.parent
    return node


class TypePart:
    """One declaration of a class, struct or enum. A partial class has several."""

    def __init__(self, source: ScriptFile, node: Node, namespace: str) -> None:
        self.source, self.node, self.namespace = source, node, namespace
        self.name = text(part(node, "name"))
        self.members = children(part(node, "body"))

    @property
    def bases(self) -> list[Node]:
        return children(child(self.node, "base_list"))

    @cached_property
    def methods(self) -> list[Method]:
        nodes = [member for member in self.members if member.type == "method_declaration"]
        return [Method(text(part(node, "name")), self, node) for node in nodes]

    @cached_property
    def fields(self) -> list[Field]:
        return [field for member in self.members for field in self._fields_in(member)]

    def _fields_in(self, member: Node) -> Iterator[Field]:
        if member.type == "property_declaration":
            value = part(member, "value")
            computed = children(value)[0] if kind_of(value) == "arrow_expression_clause" else None
            yield Field(text(part(member, "name")), self, member, part(member, "type"), computed)
        elif member.type == "field_declaration":
            variables = child(member, "variable_declaration")
            for each in children(variables)[1:]:
                name, value = text(part(each, "name")), syntax.initializer(each)
                yield Field(name, self, member, part(variables, "type"), value)


def declared_types(source: ScriptFile) -> list[TypePart]:
    found = []
    pending = [(source.root, "")]
    for parent, namespace in pending:
        for node in children(parent):
            inner = f"{namespace}.{text(part(node, 'name'))}"
            if node.type in _TYPES:
                found.append(TypePart(source, node, namespace))
            if node.type in _TYPES or node.type in _NAMESPACES:
                pending.append((part(node, "body") or node, inner))
            if node.type == "file_scoped_namespace_declaration":
                namespace = inner
    return found
