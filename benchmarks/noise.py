"""Results over seeds, and whether two of them differ."""

import numpy as np


def interval(values: np.ndarray) -> str:
    """The mean, and two standard errors."""
    mean, noise = values.mean(), 2 * values.std(ddof=1) / np.sqrt(len(values))
    digits = 0 if abs(mean) >= 50 else 1 if abs(mean) >= 10 else 2
    return f"{mean:,.{digits}f} ± {noise:,.{digits}f}".replace("-", "−")


def verdict(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Noise is two standard errors of the difference between the means."""
    noise = 2 * np.sqrt((ours.var(ddof=1) + theirs.var(ddof=1)) / len(ours))
    lead = ours.mean() - theirs.mean()
    return "within noise" if abs(lead) <= noise else "better" if lead > 0 else "WORSE"
