"""What a Python environment has installed, read from package metadata alone."""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mla_toolkit.errors import ToolkitError

Version = tuple[int, ...]

_TIMEOUT = 30
_DESCRIBE = (
    "import sys, platform; print(ascii((tuple(sys.version_info[:3]),"
    " sys.platform + '-' + platform.machine(), [p for p in sys.path if p])))"
)
_METADATA_FOLDER = re.compile(r"(.+?)(?:-\d.*)?\.(?:dist|egg)-info")


@dataclass(frozen=True)
class Installation:
    executable: str | None  # None for the Python that is running
    python: Version
    platform: str  # such as darwin-arm64
    folders: dict[str, Path]  # each distribution's metadata, by its name with hyphens

    def version_text(self, name: str) -> str | None:
        metadata = self._read(name, "METADATA") or self._read(name, "PKG-INFO") or self._read(name)
        match = re.search(r"^Version: *(\S+)", metadata, re.MULTILINE)
        return match[1] if match else None

    def version(self, name: str) -> Version | None:
        """The release numbers, always three: 1.2.0.dev0 is (1, 2, 0)."""
        match = re.match(r"\d{1,9}(\.\d{1,9})*", self.version_text(name) or "")
        return (*map(int, match[0].split(".")), 0, 0)[:3] if match else None

    def installer(self, name: str) -> str:
        return self._read(name, "INSTALLER").strip()

    def _read(self, name: str, file: str = "") -> str:
        try:
            with open(self.folders[name] / file, encoding="utf-8", errors="replace") as stream:
                return stream.read(4096)
        except (KeyError, OSError):
            return ""


def read_installation(python: str | os.PathLike[str] | None = None) -> Installation:
    """`python` is an interpreter or an environment's folder; the default is the running one."""
    if python is None:
        machine = os.uname().machine if sys.platform == "darwin" else ""
        return Installation(
            None, sys.version_info[:3], f"{sys.platform}-{machine}", _scan(sys.path)
        )
    executable = _interpreter(os.fspath(python))
    version, platform, paths = _ask(executable)
    return Installation(executable, version, platform, _scan(paths))


def _scan(paths: Iterable[str]) -> dict[str, Path]:
    """importlib.metadata does the same, but importing it takes longer than a whole check."""
    folders: dict[str, Path] = {}
    for path in paths:
        try:
            names = sorted(os.listdir(path or "."))
        except OSError:
            continue
        for match in filter(None, map(_METADATA_FOLDER.fullmatch, names)):
            folders.setdefault(re.sub(r"[_.]", "-", match[1]).lower(), Path(path, match[0]))
    return folders


def _interpreter(path: str) -> str:
    inside = [os.path.join(path, n) for n in ("bin/python", "Scripts/python.exe", "python.exe")]
    return next(filter(os.path.isfile, inside), path)


def _ask(executable: str) -> tuple[Version, str, list[str]]:
    import ast
    import subprocess

    fix = "Give --python an environment's folder, or the python executable in it."
    try:
        answer = subprocess.run(
            # From its own folder, so that no file in the user's folder can stand in for a module.
            [
                os.path.abspath(executable) if os.path.dirname(executable) else executable,
                "-c",
                _DESCRIBE,
            ],
            cwd=os.path.dirname(__file__),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
            check=True,
        )
        version, platform, paths = ast.literal_eval(answer.stdout.splitlines()[-1].decode())
    except OSError as error:
        raise ToolkitError(f"Cannot run {executable}: {error.strerror}.", fix) from error
    except (subprocess.SubprocessError, ValueError, SyntaxError, IndexError, TypeError) as error:
        raise ToolkitError(f"{executable} did not answer as a Python 3 does.", fix) from error
    return version, platform, paths
