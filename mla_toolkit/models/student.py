"""Student's t distribution, which neither numpy nor the standard library has."""

import functools
import math

import numpy as np


def t_tails(t: float, freedom: float) -> float:
    """The chance that Student's t is further from 0 than `t`."""

    def area_from(angle: float) -> float:  # over angles, the density is a power of the cosine
        width = math.pi / 2 - angle
        middles = angle + width * (np.arange(1000) + 0.5) / 1000
        return width * float(np.mean(np.cos(middles) ** (freedom - 1)))

    return area_from(math.atan(t / math.sqrt(freedom))) / area_from(0)


@functools.lru_cache(maxsize=4096)
def t_quantile(tail: float, freedom: int) -> float:
    """The value that t exceeds with the chance `tail`, which is at most a half."""
    low, high = 0.0, math.pi / 2
    for _ in range(30):
        angle = (low + high) / 2
        too_low = t_tails(math.tan(angle), freedom) > 2 * tail
        low, high = (angle, high) if too_low else (low, angle)
    return math.tan(high)
