"""A text file of a Unity project, and places in it."""

from functools import cached_property
from pathlib import Path

from mla_toolkit.config.document import Lines
from mla_toolkit.config.encoding import decode
from mla_toolkit.errors import ToolkitError
from mla_toolkit.places import Place

MOST_BYTES = 512 * 2**20


class UnreadableFile(ToolkitError):
    def __init__(self, place: Place, reason: str, help: str) -> None:
        super().__init__(f"{place} {reason}.", help)
        self.place = place
        self.reason = reason  # continues a sentence that starts with the file's name


def shown(path: Path) -> str:
    """The path as reports give it: from the working folder, where it lies below that."""
    working = Path.cwd()
    return path.relative_to(working).as_posix() if path.is_relative_to(working) else str(path)


class TextFile:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text.replace("\r\n", "\n")

    @classmethod
    def read(cls, path: Path) -> "TextFile":
        data = read_bytes(path)
        try:
            return cls(path, decode(data)[0])
        except UnicodeDecodeError:
            return cls(path, data.decode("utf-8-sig", errors="replace"))

    @cached_property
    def name(self) -> str:
        return shown(self.path)

    def place(self, offset: int, length: int = 1) -> Place:
        return self._lines.place(offset, offset + length)

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self.name, self.text)


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise UnreadableFile(Place(shown(path)), "is missing", "Restore the file.")
        if path.stat().st_size > MOST_BYTES:
            reason = f"is larger than {MOST_BYTES // 2**20} MB, the most that is read"
            raise UnreadableFile(Place(shown(path)), reason, "Check the agent's prefab instead.")
        return path.read_bytes()
    except OSError as error:
        reason = f"cannot be opened ({error.strerror or error})"
        raise UnreadableFile(Place(shown(path)), reason, "Check its permissions.") from error
