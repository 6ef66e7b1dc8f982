"""How far a model's results are from those of its checkpoint."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Comparison:
    """One output, on the inputs where it came closest to its tolerance or went furthest past."""

    output: str
    case: str
    error: float  # for discrete actions, how many differ
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    @property
    def strain(self) -> float:
        if self.tolerance:
            return self.error / self.tolerance
        return float("inf") if self.error else 0.0

    def __str__(self) -> str:
        if self.error == float("inf"):
            return f"{self.output} is missing, misshapen or not finite on {self.case} inputs"
        if not self.tolerance:
            return f"{self.output} differs in {self.error:.0f} choices on {self.case} inputs"
        return (
            f"{self.output} is off by {self.error:.1e} on {self.case} inputs, where rounding"
            f" explains {self.tolerance:.1e}"
        )


@dataclass(frozen=True)
class Parity:
    comparisons: tuple[Comparison, ...] = ()
    misfits: tuple[str, ...] = ()  # why the two could not even be run side by side
    culprit: str | None = None  # the first weight or layer that differs

    @property
    def passed(self) -> bool:
        return not self.misfits and all(each.passed for each in self.comparisons)

    @property
    def failure(self) -> str:
        """What differs, as clauses for a message."""
        failed = [each for each in self.comparisons if not each.passed]
        return "; ".join([*self.misfits, *map(str, failed[:1]), *filter(None, [self.culprit])])

    def as_dict(self) -> dict[str, Any]:
        outputs = [vars(each) | {"passed": each.passed} for each in self.comparisons]
        return {"passed": self.passed, "outputs": outputs, "first_difference": self.culprit}
