"""Replacing tabs and odd spaces, where only one reading makes sense."""

import contextlib
import re

from mla_toolkit.config.document import Document, DocumentError, parse_document
from mla_toolkit.config.schema import shipped_schema
from mla_toolkit.config.settings import Builder

_WIDTHS = (2, 4, 8)
_LONGEST = 50_000  # characters; each width costs a parse
_ODD = "\u00a0\u2002\u2003\u2007\u202f\u3000"  # blanks that pasting from a web page brings along
_BLANKS = re.compile(
    rf"(?P<indent>(?<![^\r\n])[ \t{_ODD}]+)"
    r"""|(?<!\S)(?:"[^"\r\n]*"|'[^'\r\n]*'|\#[^\r\n]*)"""  # quotes and comments may hold any
    rf"|(?P<gap>\t|(?<=[:-])[{_ODD}])"
)
_FORBIDDEN = re.compile(f"[\t{_ODD}]")


def forbidden_blanks(text: str) -> list[int]:
    """The offsets of tabs and odd spaces that stand where YAML needs plain spaces."""
    if not _FORBIDDEN.search(text):
        return []
    runs = (match for match in _BLANKS.finditer(text) if match.lastgroup)
    return [found.start() for run in runs if (found := _FORBIDDEN.search(text, *run.span()))]


def with_plain_spaces(text: str, file: str) -> Document | None:
    """The document with plain spaces, or None if it depends on how wide a tab is."""
    if len(text) > _LONGEST or not forbidden_blanks(text):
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
        blanks = match[0].expandtabs(width) if match["indent"] else match[0]
        return _FORBIDDEN.sub(" ", blanks) if match.lastgroup else blanks

    return _BLANKS.sub(spaces, text)


def _misplaced(document: Document) -> int:
    schema = shipped_schema()
    root = Builder(schema).build("", document.root, schema, None, None)
    return sum(len(setting.strays) + bool(setting.reading.fault) for setting in root.walk())
