"""Following the log of a build or of the Editor while it is written."""

import os
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from mla_toolkit.unity.live.complaints import Complaint, Kind, read_complaints

_MOST_BYTES = 4 * 2**20  # at one look
_MOST_COMPLAINTS = 20
_LONGEST_ENTRY = 20_000  # characters


def editor_log() -> Path:
    """Where the Editor logs, unless it was started with -logFile."""
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        local = os.environ.get("LOCALAPPDATA") or home / "AppData" / "Local"
        return Path(local, "Unity", "Editor", "Editor.log")
    if sys.platform == "darwin":
        return home / "Library" / "Logs" / "Unity" / "Editor.log"
    return Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "unity3d", "Editor.log")


def read_end(path: Path, size: int = _MOST_BYTES, start: int = 0) -> tuple[str, int]:
    """At most the last `size` bytes after `start`, and the file's length."""
    try:
        if not path.is_file():  # a pipe would block
            return "", start
        with path.open("rb") as log:
            length = log.seek(0, os.SEEK_END)
            begin = log.seek(max(start if start <= length else 0, length - size))
            return log.read(length - begin).decode("utf-8", "replace"), length
    except OSError:
        return "", start


class Log:
    """What has been logged since this was made, or with `whole`, since the files began."""

    def __init__(self, paths: Iterable[Path] = (), whole: bool = False) -> None:
        self.complaints: Counter[Complaint] = Counter()  # in the order of first appearance
        self.aborts = 0
        self._starts = {path: 0 if whole else read_end(path, 0)[1] for path in paths}
        self._read_to = dict(self._starts)
        self._unfinished = dict.fromkeys(self._starts, "")

    def text(self) -> str:
        return "\n".join(read_end(path, start=start)[0] for path, start in self._starts.items())

    def look(self, settled: bool = False) -> None:
        """Unless the log has `settled`, its last exception may be half written, and waits."""
        for path, position in self._read_to.items():
            new, self._read_to[path] = read_end(path, start=position)
            text = self._unfinished[path] + new
            cut = len(text) if settled or not new else _start_of_last_entry(text)
            self._unfinished[path] = text[cut:]
            self.note(text[:cut])

    def note(self, text: str) -> None:
        for complaint in read_complaints(text):
            # An exception whose text holds a changing number must not crowd out the other kinds.
            alike = sum(_sort(known) == _sort(complaint) for known in self.complaints)
            if complaint in self.complaints or alike < _MOST_COMPLAINTS:
                self.complaints[complaint] += 1
            self.aborts += complaint.aborts_step


def _sort(complaint: Complaint) -> tuple[Kind, bool]:
    return complaint.kind, complaint.aborts_step


def _start_of_last_entry(text: str) -> int:
    at = text.rfind("Exception: ", max(0, len(text) - _LONGEST_ENTRY))
    start = text.rfind("\n", 0, len(text) if at < 0 else at) + 1
    return start if len(text) - start < 2 * _LONGEST_ENTRY else len(text)
