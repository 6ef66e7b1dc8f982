"""A run's environment parameters: their lessons, and the one that each had reached."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mla_toolkit.runs.settings import read_settings, section
from mla_toolkit.runs.status import finite, read_status


@dataclass(frozen=True)
class Lesson:
    name: str
    sampler: str  # constant, uniform, gaussian or multirangeuniform
    sampler_parameters: dict[str, Any]  # as in a config, without the seed
    behavior: str | None = None  # these three say what passes it
    measure: str | None = None  # reward or progress
    threshold: float | None = None

    @property
    def constant(self) -> float | None:
        """The parameter's value, unless it is drawn at random."""
        return finite(self.sampler_parameters.get("value"))

    @property
    def described(self) -> str:
        """Such as "6" or "uniform(min_value=1, max_value=2)"."""
        if self.constant is not None:
            return f"{self.constant:g}"
        listed = ", ".join(f"{key}={value}" for key, value in self.sampler_parameters.items())
        return f"{self.sampler}({listed})"


@dataclass(frozen=True)
class Parameter:
    name: str
    lessons: tuple[Lesson, ...]  # one, where there is no curriculum
    reached: int  # counted from 0

    @property
    def lesson(self) -> Lesson:
        return self.lessons[self.reached]


def read_parameters(run: Path) -> dict[str, Parameter]:
    return parameters_of(read_settings(run), read_status(run))


def parameters_of(settings: dict[str, Any], status: dict[str, Any]) -> dict[str, Parameter]:
    parameters = {}
    for name, written in section(settings, "environment_parameters").items():
        curriculum = section(written).get("curriculum")
        if isinstance(curriculum, list) and curriculum:
            number = section(status, name).get("lesson_num")
            reached = min(max(number, 0), len(curriculum) - 1) if isinstance(number, int) else 0
            parameters[str(name)] = Parameter(str(name), tuple(map(_lesson, curriculum)), reached)
    return parameters


def _lesson(written: Any) -> Lesson:
    sampler, criteria = section(written, "value"), section(written, "completion_criteria")
    parameters = section(sampler, "sampler_parameters") or sampler
    return Lesson(
        str(section(written).get("name", "")),
        str(sampler.get("sampler_type", "constant")),
        {key: value for key, value in parameters.items() if key not in ("seed", "sampler_type")},
        str(criteria["behavior"]) if "behavior" in criteria else None,
        str(criteria["measure"]) if "measure" in criteria else None,
        finite(criteria.get("threshold")),
    )
