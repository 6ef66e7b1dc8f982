"""Clearing what mlagents keeps of a run in class attributes.

It expects one run to a process. Without this, a second call of `learn` would inherit the first
one's default settings, typed flags, lessons and statistics writers.
"""

import contextlib
from collections.abc import Iterator

from mlagents.trainers.cli_utils import DetectDefault
from mlagents.trainers.settings import TrainerSettings
from mlagents.trainers.stats import StatsReporter
from mlagents.trainers.training_status import GlobalTrainingStatus
from mlagents_envs.timers import reset_timers


@contextlib.contextmanager
def fresh_run_state() -> Iterator[None]:
    _clear()
    try:
        yield
    finally:
        _clear()


def _clear() -> None:
    TrainerSettings.default_override = None
    DetectDefault.non_default_args.clear()
    GlobalTrainingStatus.saved_state.clear()
    StatsReporter.writers.clear()
    StatsReporter.stats_dict.clear()
    StatsReporter.stats_aggregation.clear()
    reset_timers()
