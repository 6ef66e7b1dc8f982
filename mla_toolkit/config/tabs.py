"""Replacing the tabs that YAML forbids, where only one reading makes sense."""

import contextlib
import re

from mla_toolkit.config.document import Document, DocumentError, parse_document
from mla_toolkit.config.schema import shipped_schema
from mla_toolkit.config.settings import Builder

_WIDTHS = (2, 4, 8)
_LONGEST = 50_000  # characters; each width costs a parse
# Quoted text and comments may hold tabs, so they are matched only to be skipped.
_TABS = re.compile(
    r"""(?P<indent>(?<![^\r\n])[ \t]+)|(?<!\S)(?:"[^"\r\n]*"|'[^'\r\n]*'|\#[^\r\n]*)|(?P<gap>\t)"""
)


def forbidden_tabs(text: str) -> list[int]:
    """The offset of each run of blanks that has a tab outside quotes and comments."""
    return [
        m.start() + m[0].index("\t") for m in _TABS.finditer(text) if m.lastgroup and "\t" in m[0]
    ]


def without_tabs(text: str, file: str) -> Document | None:
    """The document with spaces for tabs, or None if it depends on how wide a tab is."""
    if len(text) > _LONGEST or not forbidden_tabs(text):
        return None
    readings = []
    for width in _WIDTHS:
        with contextlib.suppress(DocumentError):
            document = parse_document(_expand(text, width), file)
            readings.append((_misplaced(document), document))
    fewest = min((count for count, _ in readings), default=0)
    best = [document for count, document in readings if count == fewest]
    agreed = len({repr(document.root.data) for document in best}) == 1
    return best[0] if agreed else None


def _expand(text: str, width: int) -> str:
    def spaces(match: re.Match[str]) -> str:
        return match[0].expandtabs(width) if match["indent"] else " " if match["gap"] else match[0]

    return _TABS.sub(spaces, text)


def _misplaced(document: Document) -> int:
    schema = shipped_schema()
    root = Builder(schema).build("", document.root, schema, None, None)
    return sum(len(setting.strays) + bool(setting.reading.fault) for setting in root.walk())
