"""Ctrl-C, taken only at moments when stopping tears nothing."""

import _thread
import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType

_CTRL_CLOSE_EVENT = 2


def _stop_signals() -> list[int]:
    names = ["SIGINT", "SIGTERM", "SIGBREAK"]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        names.append("SIGHUP")  # the terminal was closed, and this is not under nohup
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextlib.contextmanager
def _closing_window_as_ctrl_c() -> Iterator[None]:
    """Windows ends the process as soon as its handler returns, and after 5 s at the latest."""
    if sys.platform != "win32":
        yield
        return
    finished = threading.Event()

    @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)
    def handle(event: int) -> bool:
        if event == _CTRL_CLOSE_EVENT:
            _thread.interrupt_main()
            finished.wait()
        return event == _CTRL_CLOSE_EVENT

    ctypes.windll.kernel32.SetConsoleCtrlHandler(handle, True)
    try:
        yield
    finally:
        finished.set()
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handle, False)


class Interrupts:
    """While this is entered, a signal sets `requested`, and raises KeyboardInterrupt only while
    the run is `waiting`. A second one raises in an update too, but none does while `saving`."""

    def __init__(self) -> None:
        self.requested = False
        self.waiting = False
        self.saving = False
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            for number in _stop_signals():
                previous = signal.signal(number, self._handle)
                self._undo.callback(signal.signal, number, previous or signal.SIG_DFL)
            self._undo.enter_context(_closing_window_as_ctrl_c())
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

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
