"""Findings that a reader needs only once, with the list of their places."""

from collections.abc import Hashable, Iterable, Sequence

from mla_toolkit.findings.finding import Finding, Severity

_MOST_FILES = 8
_MOST_LINES = 12


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Those that read the same. Infos need only share their advice."""
    groups: dict[Hashable, list[Finding]] = {}
    for finding in findings:
        message = None if finding.severity is Severity.INFO else finding.message
        advice = finding.help, finding.example
        key = finding.rule, finding.severity, finding.config, message, advice
        groups.setdefault(key, []).append(finding)
    return list(groups.values())


def other_places(group: Sequence[Finding]) -> str:
    """Where the findings after the first are, such as "lines 9, 14; b.yaml line 3"."""
    first, lines = group[0].place, dict[str, list[int]]()
    for place in (finding.place for finding in group[1:]):
        if place and place != first:
            lines.setdefault(place.file, []).extend([place.line] if place.line else [])
    parts = []
    for file, numbers in lines.items():
        name = "" if first and file == first.file and numbers else file
        parts.append(f"{name} {_lines(numbers)}".strip())
    return "; ".join(_cut(parts, _MOST_FILES))


def _lines(numbers: list[int]) -> str:
    listed = _cut([str(number) for number in dict.fromkeys(numbers)], _MOST_LINES)
    return f"{'line' if len(listed) == 1 else 'lines'} {', '.join(listed)}" if listed else ""


def _cut(items: list[str], most: int) -> list[str]:
    if len(items) <= most + 1:
        return items
    return [*items[:most], f"and {len(items) - most:,} more in --format json"]
