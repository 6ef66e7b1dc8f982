"""What a run leaves behind."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Trained:
    steps: int
    reward: float | None  # the mean return of the latest episodes
    rejected_steps: int  # those with a NaN, infinite or absurd value
    model: Path | None  # None where the last checkpoint has no model
    best_model: Path | None


@dataclass(frozen=True)
class RunOutcome:
    folder: Path
    behaviors: Mapping[str, Trained]
    finished: bool  # every behavior reached max_steps; Ctrl-C or a player that quit ends sooner
