"""A method as it runs on one component: what its names and calls refer to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mla_toolkit.places import Place
from mla_toolkit.unity.scripts import syntax
from mla_toolkit.unity.scripts.codebase import Class, Codebase
from mla_toolkit.unity.scripts.declarations import Field, Method
from mla_toolkit.unity.scripts.syntax import kind_of, part, text

if TYPE_CHECKING:
    from tree_sitter import Node

DEEPEST_CALLS = 12


def _nothing_saved(path: str) -> None:
    return None


@dataclass(frozen=True)
class Script:
    """A class, with the values that the scene or prefab saves for its fields."""

    codebase: Codebase
    cls: Class
    saved: Callable[[str], str | None] = _nothing_saved

    def entry(self, name: str) -> Frame | None:
        method = self.cls.override(name)
        return Frame(self, method) if method and method.body else None


@dataclass(frozen=True)
class Frame:
    script: Script
    method: Method
    callers: tuple[Method, ...] = ()

    @property
    def cls(self) -> Class:
        """The class whose members the method sees."""
        return self.script.cls.declaring(self.method.owner)

    def place(self, node: Node) -> Place:
        return self.method.owner.source.place(node)

    def depends_on_symbols(self, node: Node) -> bool:
        return self.method.owner.source.depends_on_symbols(node)

    def find_class(self, name: str) -> Class | None:
        return self.script.codebase.find(name, self.method.owner)

    def field(self, node: Node) -> Field | None:
        """The field that `name`, `this.name` or `SomeClass.name` refers to."""
        if node.type == "identifier":
            return None if self.method.local(node) else self.cls.field(text(node))
        if node.type != "member_access_expression":
            return None
        holder, name = part(node, "expression"), syntax.simple_name(node)
        if kind_of(holder) == "this":
            return self.cls.field(name)
        owner = self.named_class(holder)
        return owner.field(name) if owner else None

    def named_class(self, node: Node | None) -> Class | None:
        """The project's type that an identifier names, unless a variable hides it."""
        if node is None or node.type != "identifier":
            return None
        hidden = self.method.local(node) or self.cls.field(text(node))
        return None if hidden else self.find_class(text(node))

    def is_own_call(self, call: Node) -> bool:
        """Whether this is `F()`, `this.F()` or `base.F()`."""
        function = part(call, "function")
        if function and function.type in ("identifier", "generic_name"):
            return self.method.local(function) is None
        return kind_of(syntax.receiver(call)) in ("this", "base")

    def candidates(self, call: Node) -> list[Method]:
        """The component's own methods that a call may mean."""
        if not self.is_own_call(call):
            return []
        lineage = self.cls.lineage[kind_of(syntax.receiver(call)) == "base" :]
        methods = lineage[0].methods(syntax.called_name(call)) if lineage else []
        return [method for method in methods if method.takes(len(syntax.arguments(call)))]

    def enter(self, call: Node) -> Frame | None:
        """The component's own method that a call runs, where there is no doubt which."""
        methods = self.candidates(call)
        if len({method.signature for method in methods}) != 1 or syntax.has_named_arguments(call):
            return None
        method = methods[0]
        virtual = method.modifiers & {"virtual", "abstract", "override"}
        if virtual and kind_of(syntax.receiver(call)) != "base":
            overrides = (
                m for m in self.script.cls.methods(method.name) if "override" in m.modifiers
            )
            method = next((m for m in overrides if m.signature == method.signature), method)
        callers = (*self.callers, self.method)
        if method in callers or len(callers) > DEEPEST_CALLS or method.body is None:
            return None
        entered = replace(self, method=method, callers=callers)
        return None if entered.depends_on_symbols(method.node) else entered

    def reaches_the_package(self, call: Node) -> bool:
        """Whether this is `base.F(...)` with no base class of the project's that has an F."""
        return kind_of(syntax.receiver(call)) == "base" and not self.candidates(call)

    def parameter(self, index: int) -> Node | None:
        """The name of a parameter."""
        parameters = self.method.parameters
        return part(parameters[index], "name") if index < len(parameters) else None
