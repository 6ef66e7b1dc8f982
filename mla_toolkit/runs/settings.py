"""The settings that a run was trained with. Its files may be missing, damaged or edited."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from mla_toolkit.config.document import MOST_LEVELS, parse_document, read_text
from mla_toolkit.errors import ToolkitError
from mla_toolkit.runs.layout import configuration_path

# libyaml is ten times as fast as our own reader, but has no limits on aliases and nesting.
_MAY_PASS_LIMITS = re.compile(rf"(?m)[*]|[\[{{](?![\]}}])|^[ \t?:-]{{{MOST_LEVELS}}}")
_PRINTED = re.compile(r"\t((?:  )*)([^\t]+):\t(.*)")
_NUMBER = re.compile(r"-?\d{1,30}(\.\d{1,30})?(e[-+]\d{1,3})?")
_CONSTANTS = {"None": None, "True": True, "False": False}


def read_settings(run: Path) -> dict[str, Any]:
    """What configuration.yaml holds, or nothing. mlagents-learn writes it only as it exits."""
    path = configuration_path(run)
    if not path.is_file():
        return {}
    try:
        text, _ = read_text(path)
        if _MAY_PASS_LIMITS.search(text) or not yaml.__with_libyaml__:
            settings = parse_document(text, str(path)).root.data
        else:
            settings = yaml.load(text, yaml.CSafeLoader)
    except (ToolkitError, yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError):
        return {}
    return settings if isinstance(settings, dict) else {}


def section(settings: Any, *path: str) -> dict[str, Any]:
    """The section at a path, or an empty one."""
    for key in path:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each section and each value in it, under its dotted path."""
    for key, value in settings.items():
        yield f"{prefix}{key}", value
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")


def parse_printed_settings(text: str) -> dict[str, Any]:
    """A behavior's settings, from the text that mlagents puts in each event file."""
    sections: list[dict[str, Any]] = [{}]
    for line in filter(None, map(_PRINTED.fullmatch, text.split("\n"))):
        depth, key, value = len(line[1]) // 2, line[2], line[3]
        if depth >= min(len(sections), MOST_LEVELS):
            continue
        del sections[depth + 1 :]
        if value:
            sections[depth][key] = _printed_value(value)
        else:
            sections.append({})
            sections[depth][key] = sections[-1]
    return sections[0]


def _printed_value(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return float(text) if number[1] or number[2] else int(text)
    return _CONSTANTS.get(text, text)
