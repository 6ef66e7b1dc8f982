"""Timing of short calls, shared by the update benchmarks. Needs only the standard library."""

import statistics
import time
from collections.abc import Callable

ROUNDS = 7
BATCHED = 16  # updates in one call, where a library can share work among them


def milliseconds(call: Callable[[], object], seconds: float = 3.0) -> float:
    """The median wall time of `call`, after one call to warm up."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times) < 2:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
