"""Windows' console events, raised inside one process so that the test runner gets none."""

CTRL_C, CTRL_BREAK, WINDOW_CLOSED = 0, 1, 2


def console_event(event, trigger):
    """Code that raises `event` once the file `trigger` exists: on a new thread, as Windows does."""
    return f"""
import ctypes, os, threading, time
def raise_event():
    while not os.path.exists({str(trigger)!r}):
        time.sleep(0.05)
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # a runner may have Ctrl-C ignored
    ctypes.windll.kernel32.CtrlRoutine({event})
threading.Thread(target=raise_event, daemon=True).start()
"""
