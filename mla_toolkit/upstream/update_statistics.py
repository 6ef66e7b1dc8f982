"""Leaving the losses of skipped updates out of stock's statistics.

Stock averages whatever `update` returns, in the middle of a loop that offers no hook, so one NaN
would blank its statistic for the whole summary period.
"""

import math
from typing import Any


def drop_non_finite_statistics(learner: Any) -> None:
    """Patch one optimizer, reward provider or cloning module."""
    update = learner.update

    def filtered(*args: Any) -> dict[str, float]:
        return {name: value for name, value in update(*args).items() if math.isfinite(value)}

    learner.update = filtered
