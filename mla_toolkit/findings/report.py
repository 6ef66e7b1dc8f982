"""Everything that one check found, saw and had to leave out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mla_toolkit.findings.finding import Finding, Severity
from mla_toolkit.specs import Behavior


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...] = ()  # paragraphs below it


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...] = ()
    behaviors: Mapping[str, Behavior] = field(default_factory=dict)
    unchecked: tuple[str, ...] = ()  # what could not be checked, and why
    tables: tuple[Table, ...] = ()  # for the text format
    details: Mapping[str, Any] = field(default_factory=dict)  # further keys for the JSON format
    in_question: frozenset[str] | None = None  # the behaviors that text shows in full; None: all

    def count(self, severity: Severity) -> int:
        return sum(finding.severity is severity for finding in self.findings)

    def exit_code(self, strict: bool = False) -> int:
        return int(bool(self.count(Severity.ERROR) or (strict and self.count(Severity.WARNING))))

    def without(self, rules: Collection[str]) -> "Report":
        return replace(self, findings=tuple(f for f in self.findings if f.rule not in rules))

    def ordered_findings(self) -> list[Finding]:
        """The gravest first, then by place."""

        def order(finding: Finding) -> tuple[int, str, int]:
            file, line = (finding.place.file, finding.place.line) if finding.place else ("", 0)
            return finding.severity.rank, file, line or 0

        return sorted(self.findings, key=order)

    def as_dict(self) -> dict[str, Any]:
        return {
            "findings": [finding.as_dict() for finding in self.ordered_findings()],
            "behaviors": {name: behavior.as_dict() for name, behavior in self.behaviors.items()},
            "unchecked": list(self.unchecked),
            **self.details,
        }
