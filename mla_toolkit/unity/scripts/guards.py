"""The conditions that stand between the start of a method and a piece of its code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mla_toolkit.unity.scripts import syntax
from mla_toolkit.unity.scripts.constants import constant
from mla_toolkit.unity.scripts.frame import Frame
from mla_toolkit.unity.scripts.syntax import children, part

if TYPE_CHECKING:
    from tree_sitter import Node

_EXITS = ("return_statement", "throw_statement")
_LOOPS = ("for_statement", "foreach_statement", "while_statement")
_RUNS_LATER_IF_EVER = syntax.FUNCTIONS | {"catch_clause", "conditional_access_expression"}


@dataclass(frozen=True)
class Guard:
    condition: Node | None  # None where no single expression decides
    start: int  # the bytes of code that it guards
    end: int
    never: bool = False  # the code is dead, or not this method's to run

    def covers(self, node: Node) -> bool:
        return self.start <= node.start_byte < self.end


def guards(frame: Frame, node: Node) -> list[Guard]:
    """Empty where the node runs whenever its method does."""
    found = [_around(node, None, never=True)] if frame.depends_on_symbols(node) else []
    while node != frame.method.node and (parent := node.parent):
        found += _guards_within(frame, parent, node)
        node = parent
    return found


def _around(node: Node, condition: Node | None, never: bool = False) -> Guard:
    return Guard(condition, node.start_byte, node.end_byte, never)


def _guards_within(frame: Frame, parent: Node, node: Node) -> Iterator[Guard]:
    if parent.type in ("if_statement", "conditional_expression"):
        if node != (condition := part(parent, "condition")):
            yield from _unless_known(frame, node, condition, node == part(parent, "consequence"))
    elif parent.type == "binary_expression" and node == part(parent, "right"):
        if (sign := syntax.operator(parent)) in ("&&", "||", "??"):
            yield from _unless_known(frame, node, part(parent, "left"), sign == "&&")
    elif node.type in ("switch_body", "switch_expression_arm"):
        yield Guard(children(parent)[0], node.start_byte, node.start_byte)
    elif parent.type in _LOOPS and node == part(parent, "body"):
        yield _around(node, None)
    elif parent.type in _RUNS_LATER_IF_EVER:
        yield _around(node, None, never=True)
    elif parent.type in ("block", "switch_section"):
        for statement in frame.method.exits:
            if parent.start_byte <= statement.start_byte < node.start_byte:
                yield from _early_exit(frame, statement, parent)


def _unless_known(
    frame: Frame, node: Node, condition: Node | None, needed: bool
) -> Iterator[Guard]:
    known = constant(frame, condition)
    if known is not needed:
        yield _around(node, condition, never=known is not None)


def _early_exit(frame: Frame, statement: Node, block: Node) -> Iterator[Guard]:
    """`statement` is a return or the like, somewhere below `block`."""
    while statement.parent and statement.parent != block:
        statement = statement.parent
    is_plain = statement.type == "if_statement" and part(statement, "alternative") is None
    condition = part(statement, "condition") if is_plain else None
    known = True if statement.type in _EXITS else constant(frame, condition)
    if known is not False:
        yield Guard(condition, statement.end_byte, block.end_byte, never=known is True)
