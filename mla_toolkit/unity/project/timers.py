"""The Timers/*.json files, in which the package records the last time each scene was played."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from mla_toolkit.unity.text_file import TextFile, UnreadableFile

_SUFFIX = "_timers.json"
_STARTED = re.compile(r'"start_time_seconds":\s*"(\d{1,12})"')
_PACKAGE = re.compile(r'"com\.unity\.ml-agents_version":\s*"([\w.-]{1,40})"')
_SENDING_TO_TRAINER = '"AgentInfo.ToProto"'  # timed only while a trainer is connected


@dataclass(frozen=True)
class Session:
    """One press of Play."""

    path: Path
    scene: str  # its name, without folder or suffix
    started: int  # in seconds since 1970
    trained: bool
    package_version: str | None


def read_sessions(root: Path) -> tuple[Session, ...]:
    sessions = []
    with contextlib.suppress(OSError):
        for path in sorted((root / "Assets" / "ML-Agents" / "Timers").glob(f"*{_SUFFIX}")):
            with contextlib.suppress(UnreadableFile):
                sessions.append(_session(path, TextFile.read(path).text))
    return tuple(sessions)


def _session(path: Path, text: str) -> Session:
    started, package = _STARTED.search(text), _PACKAGE.search(text)
    return Session(
        path,
        path.name.removesuffix(_SUFFIX),
        int(started[1]) if started else 0,
        _SENDING_TO_TRAINER in text,
        package[1] if package else None,
    )
