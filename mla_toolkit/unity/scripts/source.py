"""One C# file: its text for quick searches, and its syntax tree on demand."""

from __future__ import annotations

import re
from functools import cache, cached_property
from typing import TYPE_CHECKING

from mla_toolkit.places import Place
from mla_toolkit.unity.text_file import TextFile

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MOST_CHARACTERS = 1_000_000  # longer files are generated, and are searched but not parsed

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)|(?:@\$?|\$@)"[^"]*(?:""[^"]*)*"
        |"(?:\\.|[^"\\\n])*"|'(?:\\.[^'\n]{0,8}|[^'\\\n])'|^[ \t]*\#[^\n]*""",
    re.VERBOSE | re.MULTILINE,
)
_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(\w+)[^\n]*", re.MULTILINE)


@cache
def _language() -> Language:
    import tree_sitter_c_sharp  # a check that meets no C# does not pay for loading the grammar
    from tree_sitter import Language

    return Language(tree_sitter_c_sharp.language())


class ScriptFile:
    def __init__(self, file: TextFile) -> None:
        self.file = file

    @cached_property
    def code(self) -> str:
        """The text without comments, string literals and directives."""
        return _COMMENT_OR_LITERAL.sub(" ", self.file.text)

    def has(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.file.text) and re.search(pattern, self.code))

    @cached_property
    def root(self) -> Node:
        """The tree, with every branch of each #if in it."""
        from tree_sitter import Parser

        parsed = self._data if len(self.file.text) <= MOST_CHARACTERS else b""
        plain = _DIRECTIVE.sub(lambda directive: b" " * len(directive[0]), parsed)
        return Parser(_language()).parse(plain).root_node

    def depends_on_symbols(self, node: Node) -> bool:
        """Whether the node lies within an #if."""
        return any(start <= node.start_byte < end for start, end in self._conditional_spans)

    def place(self, node: Node) -> Place:
        start = len(self._data[: node.start_byte].decode(errors="ignore"))
        length = len(self._data[node.start_byte : node.end_byte].decode(errors="ignore"))
        return self.file.place(start, length)

    @cached_property
    def _data(self) -> bytes:
        return self.file.text.encode(errors="replace")

    @cached_property
    def _conditional_spans(self) -> list[tuple[int, int]]:
        spans, opened = [], []
        for directive in _DIRECTIVE.finditer(self._data):
            if directive[1] == b"if":
                opened.append(directive.start())
            elif directive[1] == b"endif" and opened:
                spans.append((opened.pop(), directive.end()))
        return spans + [(start, len(self._data)) for start in opened]
