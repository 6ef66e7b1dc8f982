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
from mlagents_envs import env_utils

from mla_toolkit.errors import ToolkitError

_TAIL_LINES = 15
_TAIL_BYTES = 4000
_SEARCHED_BYTES = 4 * 2**20


def find_executable(build: str) -> str:
    """The file that `mlagents-learn --env BUILD` would launch."""
    if found := env_utils.validate_environment_path(build):
        return os.path.abspath(found)
    if os.path.exists(build):
        raise ToolkitError(
            f"{build} exists, but mlagents finds no build to launch there.",
            "Give the executable that was built for this system: Game.exe on Windows, Game.x86_64"
            " on Linux, Game.app on macOS. Its folders must not have brackets, .app, .exe or .x86"
            " in their names.",
        )
    advice = "Give the path of the executable made by File > Build Settings > Build."
    if on_path := shutil.which(build):
        advice = f"--env takes a path, not a command. Use: --env {on_path}"
    raise ToolkitError(f"The build {build} was not found.", advice)


class Build:
    def __init__(
        self,
        executable: str,
        port: int,
        no_graphics: bool,
        arguments: Sequence[str],
        log_file: str | os.PathLike[str] | None,
    ) -> None:
        self.name = os.path.basename(executable)
        self._scratch = Path(tempfile.mkdtemp(prefix="mla-player-"))
        self._console = self._scratch / "console.txt"
        command = [executable, *["-nographics", "-batchmode"] * no_graphics]
        command += ["--mlagents-port", str(port)]
        flags = [argument.lower() for argument in arguments]
        if "-logfile" in flags:
            self._log = Path(*arguments[flags.index("-logfile") + 1 :][:1])
        else:
            self._log = Path(log_file or self._scratch / "Player.log").absolute()
            command += ["-logFile", str(self._log)]
        try:
            with self._console.open("wb") as console:
                # A group of its own keeps Ctrl-C from it, so it is told to quit in good order.
                self._process = subprocess.Popen(
                    [*command, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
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
        """The end of the player's log and console output, as lines to append to a message."""
        tails = {"the player log": _tail(self._log), "its output": _tail(self._console)}
        return "".join(f"\nThe end of {title}:\n{tail}" for title, tail in tails.items() if tail)

    def log_text(self) -> str:
        return "\n".join(_read_end(path, _SEARCHED_BYTES) for path in (self._log, self._console))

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


def _read_end(path: Path, size: int) -> str:
    if not path.is_file():
        return ""
    try:
        with path.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - size))
            return log.read(size).decode("utf-8", "replace")
    except OSError:
        return ""


def _tail(path: Path) -> str:
    text = _read_end(path, _TAIL_BYTES)
    lines = [line.expandtabs(4).rstrip() for line in text.splitlines() if line.strip()]
    return "\n".join(f"    {line}" for line in lines[-_TAIL_LINES:])
