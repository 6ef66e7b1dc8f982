"""Changing what a YAML text holds, with its comments, layout and anchors kept.

The first place where the text differs from what is wanted is edited, until none does. An edit under
an anchor reaches its aliases, which come later; those that should not change then get their own.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from mla_toolkit.config.overrides import spelled

_MOST_EDITS = 500
_MERGE = "<<"
_LINE_END = re.compile(r"[^\r\n]*")


@dataclass
class _Written:
    """A value as it stands in the text, where an alias is only a name."""

    event: Any
    start: int
    end: int  # of its last character, so before any comment that follows
    keys: list[_Written] = field(default_factory=list)
    values: list[_Written] = field(default_factory=list)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def is_block(self) -> bool:
        return isinstance(self.event, yaml.CollectionStartEvent) and not self.event.flow_style


def text_holding(text: str, wanted: dict[Any, Any]) -> str:
    """`text`, edited so that it reads as `wanted`. One that defies editing is written afresh."""
    try:
        for _ in range(_MOST_EDITS):
            held = yaml.safe_load(text)
            if _same(held, wanted):
                return text
            events = yaml.parse(text, yaml.SafeLoader)
            first = next(event for event in events if isinstance(event, yaml.NodeEvent))
            edited = _edit_within(text, _read(first, events, text), held, wanted)
            if edited in (None, text):
                break
            text = edited or text
    except yaml.YAMLError:  # such as an alias of an anchor within a section that was replaced
        pass
    return yaml.safe_dump(wanted, sort_keys=False, allow_unicode=True)


def _same(held: Any, wanted: Any) -> bool:
    if isinstance(held, dict) and isinstance(wanted, dict):
        return held.keys() == wanted.keys() and all(_same(held[k], wanted[k]) for k in held)
    if isinstance(held, list) and isinstance(wanted, list):
        return len(held) == len(wanted) and all(map(_same, held, wanted))
    return repr(held) == repr(wanted)  # which tells 1 from true, and finds NaN equal to itself


def _read(event: Any, events: Iterator[Any], text: str) -> _Written:
    written = _Written(event, event.start_mark.index, event.end_mark.index)
    if not isinstance(event, yaml.CollectionStartEvent):
        written.end = written.start + len(text[written.start : written.end].rstrip())
        return written
    parts = []
    for inner in events:
        written.end = inner.end_mark.index
        if isinstance(inner, yaml.CollectionEndEvent):
            break
        parts.append(_read(inner, events, text))
    if written.is_block:
        written.end = parts[-1].end
    written.keys, written.values = (parts[::2], parts[1::2]) if written.is_mapping else ([], parts)
    return written


def _edit_within(text: str, written: _Written, held: Any, wanted: Any) -> str | None:
    """Make the first edit below `written`. None if it has to be replaced as a whole."""
    if written.is_mapping and isinstance(wanted, dict):
        return _edit_mapping(text, written, held, wanted)
    is_list = isinstance(written.event, yaml.SequenceStartEvent) and isinstance(wanted, list)
    if is_list and len(held) == len(wanted):
        at = next(at for at, item in enumerate(held) if not _same(item, wanted[at]))
        item = written.values[at]
        within = _edit_within(text, item, held[at], wanted[at])
        return within or text[: item.start] + _anchor(item) + spelled(wanted[at]) + text[item.end :]
    return None


def _edit_mapping(
    text: str, mapping: _Written, held: dict[Any, Any], wanted: dict[Any, Any]
) -> str | None:
    own = {
        _name(text[key.start : key.end]): (key, value)
        for key, value in zip(mapping.keys, mapping.values, strict=True)
    }
    if unwanted := held.keys() - wanted.keys():
        inherited = {name: value for name, value in wanted.items() if name not in own}
        if unwanted & own.keys() or not inherited:
            return None
        key, value = own.pop(_MERGE)  # it brings too much, so what is wanted of it is written out
        lines = _block(inherited, key.event.start_mark.column, text).lstrip()
        entries = lines if mapping.is_block else spelled(inherited)[1:-1]
        return text[: key.start] + entries + text[value.end :]
    name = next(n for n in (*own, *wanted) if n in wanted and not _holds(held, n, wanted[n]))
    if name not in own:
        return _added(text, mapping, name, wanted[name])
    key, value = own[name]
    column = key.event.start_mark.column if mapping.is_block else None
    within = _edit_within(text, value, held[name], wanted[name])
    return within or _replaced(text, key, value, column, held[name], wanted[name])


def _name(key: str) -> Any:
    return key if key == _MERGE else yaml.safe_load(key)


def _holds(held: dict[Any, Any], name: Any, value: Any) -> bool:
    return name in held and _same(held[name], value)


def _added(text: str, mapping: _Written, name: Any, value: Any) -> str:
    if not mapping.is_block:
        at = mapping.values[-1].end if mapping.values else mapping.end - 1
        entry = spelled({name: value})[1:-1]
        return text[:at] + (f", {entry}" if mapping.values else entry) + text[at:]
    at = _line_end(text, mapping.end)
    return (
        text[:at] + _block({name: value}, mapping.keys[0].event.start_mark.column, text) + text[at:]
    )


def _replaced(
    text: str, key: _Written, value: _Written, column: int | None, held: Any, wanted: Any
) -> str:
    """`column` is that of the key, unless it stands between braces."""
    start = text.index(":", key.end) + 1
    end, anchor = max(value.end, start), _anchor(value)
    if isinstance(value.event, yaml.AliasEvent) and _only_adds(held, wanted):
        merge = f"{_MERGE}: *{value.event.anchor}"  # and the next edit adds what differs
        if column is None:
            return f"{text[:start]} {{{merge}}}{text[end:]}"
        lines = _line_break(text) + " " * (column + 2) + merge
    elif column is not None and isinstance(wanted, dict) and wanted:
        lines = _block(wanted, column + 2, text)
    else:
        on_its_line = not value.is_block and start < value.start < value.end
        lead = text[start : value.start] if on_its_line else " "
        return text[:start] + lead + anchor + spelled(wanted) + text[end:]
    rest = _line_end(text, end)  # a comment stays on the line of its key
    return text[:start] + f" {anchor}".rstrip() + text[end:rest] + lines + text[rest:]


def _only_adds(held: Any, wanted: Any) -> bool:
    return isinstance(held, dict) and isinstance(wanted, dict) and held.keys() <= wanted.keys()


def _anchor(value: _Written) -> str:
    has_one = value.event.anchor and not isinstance(value.event, yaml.AliasEvent)
    return f"&{value.event.anchor} " if has_one else ""


def _block(mapping: dict[Any, Any], column: int, text: str) -> str:
    """Lines, each with the line break before it."""
    dumped = yaml.safe_dump(mapping, sort_keys=False, allow_unicode=True, width=10**9)
    return "".join(_line_break(text) + " " * column + line for line in dumped.splitlines())


def _line_break(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _line_end(text: str, offset: int) -> int:
    found = _LINE_END.match(text, offset)
    return found.end() if found else offset
