"""One fault, and the rule that names its kind."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from mla_toolkit.places import Place


class Severity(str, Enum):
    ERROR = "error"  # it will crash, hang, lose work, or ignore or misread what was written
    WARNING = "warning"  # it runs, and probably not as meant
    INFO = "info"


@dataclass(frozen=True)
class Edit:
    """Replace the characters from `start` up to `end` of a file's decoded text."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    message: str  # the values at fault and the consequence
    help: str  # the fix, in the user's terms
    place: Place | None = None
    behavior: str | None = None
    edits: tuple[Edit, ...] = ()  # only where the fix is unambiguous

    def as_dict(self) -> dict[str, Any]:
        place = self.place
        return {
            "rule": self.rule,
            "severity": self.severity.value,
            "message": self.message,
            "help": self.help,
            "file": place.file if place else None,
            "line": place.line if place else None,
            "column": place.column if place else None,
            "behavior": self.behavior,
            "fixable": bool(self.edits),
        }


@dataclass(frozen=True)
class Rule:
    """A kind of fault. `--explain` and docs/rules.md both print `summary` and `explanation`."""

    name: str
    severity: Severity  # the usual one; the explanation says when a finding has another
    summary: str
    explanation: str

    def finding(
        self,
        message: str,
        help: str,
        place: Place | None = None,
        *,
        behavior: str | None = None,
        severity: Severity | None = None,
        edits: tuple[Edit, ...] = (),
    ) -> Finding:
        return Finding(self.name, severity or self.severity, message, help, place, behavior, edits)
