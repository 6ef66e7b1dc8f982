"""What our checkpoints hold beyond stock's: the entropy coefficients and the counters."""

from typing import Any

from torch import nn

from mla_toolkit.algorithms.sac.schedule import Schedule
from mla_toolkit.errors import ToolkitError

STATE_KEY = "mla_toolkit:sac"
FORMAT_VERSION = 1


class SavedState:
    """Saved and loaded like a module."""

    def __init__(self, log_coefficients: nn.Module, schedules: dict[str, Schedule]) -> None:
        self._log_coefficients = log_coefficients
        self._schedules = schedules
        self._loaded: dict[str, list[float]] = {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "log_coefficients": dict(self._log_coefficients.state_dict()),
            "counters": {name: schedule.saved() for name, schedule in self._schedules.items()},
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if saved["format"] > FORMAT_VERSION:
            raise ToolkitError(
                f"The checkpoint has hardened SAC format {saved['format']}, and this mla-toolkit"
                f" reads up to {FORMAT_VERSION}.",
                "Upgrade mla-toolkit.",
            )
        self._log_coefficients.load_state_dict(saved["log_coefficients"])
        self._loaded = saved["counters"]

    def resume_counters(self, step: int) -> None:
        """Call this after loading. Stock's checkpoints have no counters, so those are derived."""
        for name, schedule in self._schedules.items():
            schedule.resume(step, self._loaded.get(name))
