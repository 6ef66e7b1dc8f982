"""Making one report of many parts, in which one cause gives one finding."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from mla_toolkit.findings.finding import Finding
from mla_toolkit.findings.report import Report


def merge(parts: Iterable[Finding | str | Report]) -> Report:
    """A string says what could not be checked. Of two specs for one name, the later is kept."""
    reports = [_as_report(part) for part in parts]
    choices = [report.in_question for report in reports if report.in_question is not None]
    return Report(
        _distinct(finding for report in reports for finding in report.findings),
        {name: behavior for report in reports for name, behavior in report.behaviors.items()},
        tuple(dict.fromkeys(item for report in reports for item in report.unchecked)),
        tuple(dict.fromkeys(table for report in reports for table in report.tables)),
        {key: value for report in reports for key, value in report.details.items()},
        frozenset().union(*choices) if choices else None,
    )


def _as_report(part: Finding | str | Report) -> Report:
    if isinstance(part, Finding):
        return Report((part,))
    return Report(unchecked=(part,)) if isinstance(part, str) else part


def _distinct(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Anchors, default_settings and prefabs each bring one fault to light several times."""
    kept: dict[Hashable, Finding] = {}
    for finding in findings:
        cause = finding.message if finding.cause is None else finding.cause
        key = finding.rule, finding.place, cause
        earlier = kept.setdefault(key, finding)
        kept[key] = replace(
            min(earlier, finding, key=lambda each: each.severity.rank),
            behavior=earlier.behavior if earlier.behavior == finding.behavior else None,
            config=earlier.config if earlier.config == finding.config else None,
        )
    return tuple(kept.values())
