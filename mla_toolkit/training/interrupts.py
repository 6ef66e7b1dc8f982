"""Ctrl-C, taken only at moments when stopping tears nothing."""

import contextlib
import os
import signal
import threading
from types import FrameType
from typing import Any


def _stop_signals() -> list[int]:
    names = ["SIGINT", "SIGTERM", "SIGBREAK"]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        names.append("SIGHUP")  # the terminal was closed, and this is not under nohup
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


class Interrupts:
    """While this is entered, a signal sets `requested`, and raises KeyboardInterrupt only while
    the run is `waiting`. A second one raises in an update too, but none does while `saving`."""

    def __init__(self) -> None:
        self.requested = False
        self.waiting = False
        self.saving = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            self._previous = {
                number: signal.signal(number, self._handle) for number in _stop_signals()
            }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def begin_waiting(self) -> None:
        self.waiting = True
        if self.requested:
            raise KeyboardInterrupt

    def _handle(self, number: int, frame: FrameType | None) -> None:
        repeated, self.requested = self.requested, True
        if not self.saving and (self.waiting or repeated):
            self.saving = True
            raise KeyboardInterrupt
        with contextlib.suppress(OSError):  # print could be in the middle of a line
            os.write(2, b"\nStopping as soon as the work under way is saved.\n")
