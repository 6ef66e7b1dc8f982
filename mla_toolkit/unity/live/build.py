"""A Unity build as a child process: launching it, reading its log, and ending it."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil

from mla_toolkit.errors import ToolkitError
from mla_toolkit.unity.live.logs import Log, read_end
from mla_toolkit.unity.live.silence import without_proxy

_TAIL_LINES = 15
_TAIL_BYTES = 4000


class Build:
    def __init__(
        self,
        executable: str,
        port: int,
        no_graphics: bool,
        arguments: Sequence[str],
        log_file: str | os.PathLike[str] | None,
    ) -> None:
        self.executable = executable
        self.name = os.path.basename(executable)
        self._scratch = Path(tempfile.mkdtemp(prefix="mla-player-"))
        self._console = self._scratch / "console.txt"
        command = [executable, "-nographics", "-batchmode"] if no_graphics else [executable]
        command += ["--mlagents-port", str(port)]
        flags = [argument.lower() for argument in arguments]
        self.windowed = not (no_graphics or "-batchmode" in flags)
        if "-logfile" in flags:
            self._log = Path(*arguments[flags.index("-logfile") + 1 :][:1])
        else:
            self._log = Path(log_file or self._scratch / "Player.log").absolute()
            command += ["-logFile", str(self._log)]
        self.log = Log([self._log, self._console], whole=True)
        try:
            with self._console.open("wb") as console:
                # A group of its own keeps Ctrl-C from it, so it is told to quit in good order.
                self._process = subprocess.Popen(
                    [*command, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                    env=without_proxy(os.environ),
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
        except OSError as error:
            shutil.rmtree(self._scratch, ignore_errors=True)
            raise ToolkitError(
                f"The build {executable} cannot be launched: {error.strerror or error}.",
                f'Allow it to run: chmod +x "{executable}"'
                if isinstance(error, PermissionError) and sys.platform != "win32"
                else "Check that it was built for this operating system.",
            ) from error

    def ending(self) -> str | None:
        """How the process ended, or None while it runs."""
        code = self._process.poll()
        if code is None:
            return None
        with contextlib.suppress(ValueError):
            return f"signal {signal.Signals(-code).name}"
        return f"exit code {code}"

    def log_tail(self) -> str:
        """The end of the player's log and console output, to quote in an error."""
        tails = {"the player log": _tail(self._log), "its output": _tail(self._console)}
        return "\n".join(f"The end of {title}:\n{tail}" for title, tail in tails.items() if tail)

    def stop(self, patience: float) -> None:
        """Give it `patience` seconds to quit, then kill it and whatever it started."""
        children: list[psutil.Process] = []
        try:
            if self._process.poll() is None:
                children = psutil.Process(self._process.pid).children(recursive=True)
                self._process.wait(patience)
        except (psutil.Error, subprocess.TimeoutExpired):
            pass
        finally:
            self._kill(children)

    def _kill(self, children: Sequence[psutil.Process]) -> None:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)  # finds a dead launcher's orphans too
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _tail(path: Path) -> str:
    text, _ = read_end(path, _TAIL_BYTES)
    lines = [line.expandtabs(4).rstrip() for line in text.splitlines() if line.strip()]
    return "\n".join(f"    {line}" for line in lines[-_TAIL_LINES:])
