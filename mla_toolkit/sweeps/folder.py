"""A sweep's folder under the results folder, on one machine."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from mla_toolkit import files
from mla_toolkit.errors import ToolkitError
from mla_toolkit.sweeps import machine
from mla_toolkit.sweeps.history import Result

FORMAT = 1


class Note(NamedTuple):
    """A trial whose end the study has not heard of yet. It outlives a worker that is killed."""

    number: int
    machine: str
    worker: machine.Known
    processes: Collection[machine.Known] = ()
    result: Result | None = None


class SweepFolder:
    def __init__(self, results_dir: str, run_id: str) -> None:
        self.results_dir, self.run_id = results_dir, run_id
        self.path = Path(os.path.normpath(os.path.join(results_dir, run_id)))
        self.database = self.path / "sweep.db"
        self.best_config = self.path / "best.yaml"
        self._label = self.path / "sweep.json"
        self._notes = self.path / ".running"
        held = (Path(os.path.realpath(results_dir)), Path.cwd())
        if any(inner.is_relative_to(os.path.realpath(self.path)) for inner in held):
            raise ToolkitError(
                f"The run id {run_id!r} names {self.path}, which holds more than a sweep.",
                "Give a name, such as --run-id tune, and start from outside that folder.",
            )

    def log(self, trial: str) -> Path:
        return self.path / "logs" / f"{trial}.log"

    def keep_config(self, text: str) -> Path:
        """Named by its text, since workers that share the folder may differ in paths or ports."""
        path = self.path / "logs" / f"config-{zlib.crc32(text.encode()):08x}.yaml"
        files.write_text(path, text)
        return path

    @property
    def is_sweep(self) -> bool:
        return self._label.is_file() or self.database.is_file()

    def require_free_or_sweep(self) -> None:
        # Another worker may be writing the label into a folder that they share.
        names = os.listdir(self.path) if self.path.is_dir() else []
        taken = self.path.is_file() or any(not name.startswith(".") for name in names)
        if taken and not self.is_sweep:
            raise ToolkitError(
                f"{self.path} exists, and is not a sweep.", "Choose another --run-id."
            )

    def make(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._unprepared(error) from error

    def _unprepared(self, error: Exception) -> ToolkitError:
        return ToolkitError(
            f"Cannot prepare {self.path}: {error}.",
            "Check the permissions, or choose another --run-id or --results-dir.",
        )

    def dedicate_to(self, study_id: str) -> None:
        """Trials are numbered in each study, so two studies cannot share a folder."""
        try:
            owner = json.loads(self._label.read_bytes())["study"]
        except (OSError, ValueError, KeyError, TypeError):
            files.write_text(self._label, json.dumps({"format": FORMAT, "study": study_id}) + "\n")
            return
        if owner != study_id:
            raise ToolkitError(
                f"{self.path} holds another sweep of this name, whose study is stored elsewhere.",
                "Give the --storage that it was started with. Or move that folder, or choose"
                " another --run-id or --results-dir.",
            )

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other sweeps out. The system lets go of the lock if this process is killed."""
        import filelock  # it comes with mlagents, which looking at a result does not need

        lock = filelock.FileLock(self.path.with_name(f".{self.path.name}.sweep.lock"))
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise ToolkitError(
                f"The sweep {self.path} is running already.",
                "Look at it with --show. For more trials at once, stop it and resume it with"
                " --parallel. For more machines, see --storage.",
            ) from None
        except (OSError, NotImplementedError) as error:
            raise self._unprepared(error) from error
        try:
            yield
        finally:
            lock.release()

    def set_aside(self) -> Path:
        """No backup is ever replaced: each may hold a night's work."""
        names = itertools.chain([".backup"], (f".backup-{n}" for n in itertools.count(2)))
        paths = (self.path.with_name(self.path.name + name) for name in names)
        backup = next(path for path in paths if not os.path.lexists(path))
        try:
            files.replace(self.path, backup)
        except OSError as error:
            raise ToolkitError(
                f"Cannot rename {self.path} to {backup}: {error.strerror}.",
                "Close programs that have it open, such as TensorBoard, or use another --run-id.",
            ) from error
        return backup

    def write_note(self, note: Note) -> None:
        content = note._replace(processes=sorted(note.processes))._asdict()
        content |= {"format": FORMAT, "result": note.result and note.result.as_dict()}
        with contextlib.suppress(files.WriteError):  # the study may still be able to take it
            files.write_text(self._notes / f"{note.number}.json", json.dumps(content))

    def drop_note(self, number: int) -> None:
        with contextlib.suppress(OSError):
            (self._notes / f"{number}.json").unlink()

    def notes(self) -> Iterator[Note]:
        for path in sorted(self._notes.glob("*.json")):
            try:
                stored = json.loads(path.read_bytes())
                note = Note(
                    int(stored["number"]),
                    stored["machine"],
                    machine.Known(*stored["worker"]),
                    [machine.Known(*each) for each in stored["processes"]],
                    stored["result"] and Result.from_dict(stored["result"]),
                )
            except (OSError, ValueError, KeyError, TypeError):
                continue  # another worker has just dropped it, or a heartbeat will tell
            yield note
