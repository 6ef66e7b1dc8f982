"""Whether two groups of runs differ by more than their seeds do."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from mla_toolkit.models.student import t_tails

FALSE_ALARMS = 0.05


def beyond_noise(
    first: Sequence[float], second: Sequence[float], comparisons: int = 1
) -> bool | None:
    """Welch's two-sided t-test at 5%, shared among so many `comparisons`.

    A lone run is taken to vary as the other group does. None: both are lone, so nothing tells.
    """
    fewer, more = sorted((first, second), key=len)
    if not fewer or len(more) < 2:
        return None
    difference = abs(fmean(first) - fmean(second))
    of_more = variance(more) / len(more)
    of_fewer = variance(fewer) / len(fewer) if len(fewer) > 1 else variance(more)
    if not (both := of_more + of_fewer):
        return difference > 0
    freedom = float(len(more) - 1)
    if len(fewer) > 1:
        freedom = 1 / ((of_more / both) ** 2 / freedom + (of_fewer / both) ** 2 / (len(fewer) - 1))
        freedom = min(freedom, 2 * (len(fewer) - 1))  # two runs may lie close together by luck
    return t_tails(difference / math.sqrt(both), freedom) < FALSE_ALARMS / comparisons
