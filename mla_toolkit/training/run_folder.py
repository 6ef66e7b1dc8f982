"""A run's folder, changed so that every step can be undone until the run has something to save."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import psutil
from mlagents.trainers.settings import CheckpointSettings
from mlagents_envs.logging_util import get_logger

from mla_toolkit import files
from mla_toolkit.errors import ToolkitError
from mla_toolkit.learning.saver import remove_partial_files
from mla_toolkit.runs.contents import has_weights, own_entries, stored_run_id
from mla_toolkit.runs.layout import EVENT_FILES, LOGS

logger = get_logger(__name__)

BACKUP_SUFFIX = ".backup"
_PLAYER_LOGS = f"{LOGS}/Player-*.log"
_EVENT_FILES = f"*/{EVENT_FILES}"


class RunFolder:
    """Entering makes the folder ready. Leaving without `commit` puts everything back.

    Earlier work is only ever renamed before `commit`, so a kill at any moment leaves it whole.
    """

    def __init__(self, settings: CheckpointSettings) -> None:
        self.path = Path(os.path.normpath(settings.write_path))
        self.committed = False
        self._settings = settings
        self._require_own_folder()
        self.existed = self.path.is_dir()
        # A link is followed, and stays. Its target may be on a disk that no rename can leave.
        self._real = real = (
            Path(os.path.realpath(self.path)) if self.path.is_symlink() else self.path
        )
        self._backup = real.with_name(real.name + BACKUP_SUFFIX)
        self._surplus = real.with_name(f".{real.name}.replaced")  # gone at commit
        self._lock = self.path.with_name(f".{self.path.name}.lock")
        self._watching = False  # only playing a run that another process trains and owns
        self._backed_up = False
        self._started = False  # from here on, what is in the folder may be this run's
        self._moves: list[tuple[Path, Path]] = []
        self._made: list[Path] = []
        self._earlier_events: set[Path] = set()

    @property
    def logs(self) -> Path:
        return self.path / LOGS

    def __enter__(self) -> "RunFolder":
        self._require_permission()
        if (pid := _holder(self._lock)) is not None:
            if not (self._settings.resume and self._settings.inference):
                raise ToolkitError(
                    f"The run {self.path} is being trained by process {pid}.",
                    "Stop that one first, or choose another --run-id.",
                )
            self._watching = self.committed = True
            return self
        try:
            self._prepare()
        except BaseException as error:
            self._roll_back()
            if isinstance(error, OSError):
                raise ToolkitError(
                    f"Cannot prepare {self.path}: {error}.",
                    "Close programs that have it open, such as TensorBoard, and check the"
                    " permissions. Or choose another --run-id or --results-dir.",
                ) from error
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if not self.committed:
            self._roll_back()
        elif not self._watching:
            self._lock.unlink(missing_ok=True)

    def commit(self) -> None:
        if not self.committed:
            self.committed = True
            _remove(self._surplus)
            remove_partial_files(self.path)
            remove_partial_files(self.logs)
            if self._backed_up:
                logger.info(f"The previous run is kept as {self._backup}.")

    def whereabouts(self, path: str) -> str:
        """Where a file that was at `path` is now, since --force moves runs."""
        absolute = Path(os.path.realpath(path))
        for source, target in self._moves:
            if absolute.is_relative_to(os.path.realpath(source)):
                return str(target / absolute.relative_to(os.path.realpath(source)))
        return path

    def rescue_player_logs(self) -> None:
        """Copy out the logs of a player that failed before there was a run to keep them in."""
        for log in self.path.glob(_PLAYER_LOGS):
            with contextlib.suppress(OSError):
                copy = shutil.copy(log, tempfile.mkdtemp(prefix="mla-learn-"))
                logger.info(f"{log.name} is kept as {copy}")

    def _require_own_folder(self) -> None:
        results = Path(os.path.realpath(self._settings.results_dir))
        if any(
            inner.is_relative_to(os.path.realpath(self.path)) for inner in (results, Path.cwd())
        ):
            raise ToolkitError(
                f"The run id {self._settings.run_id!r} names {self.path}, which holds more than a"
                " run.",
                "Give a name, such as --run-id first-try, and start from outside that folder.",
            )

    def _require_permission(self) -> None:
        if self.existed and not (self._settings.resume or self._settings.force):
            raise ToolkitError(
                f"The run {self.path} exists already.",
                "Continue it with --resume, choose a new --run-id, or start over with --force,"
                f" which keeps it as {self._backup}.",
            )
        if self._settings.resume and not self.existed:
            raise ToolkitError(
                f"There is no run {self.path} to resume.",
                "Check --run-id and --results-dir, or start it without --resume.",
            )

    def _prepare(self) -> None:
        self._make(self.path.parent)
        files.write_text(self._lock, _identity(os.getpid()))
        _remove(self._surplus)  # a killed run's
        if self._settings.resume:
            self._earlier_events = set(self.path.glob(_EVENT_FILES))
            for log in list(self.path.glob(_PLAYER_LOGS)):
                self._make(self._surplus)
                self._move(log, self._surplus / log.name)
        elif self.existed:
            self._set_previous_run_aside()
        self._started = True
        self._make(self._real / LOGS)

    def _set_previous_run_aside(self) -> None:
        if has_weights(self._backup) and not has_weights(self._real):
            self._move_run(self._real, self._surplus)  # a false start must not cost the real backup
            return
        if Path(stored_run_id(self._backup) or "").name == self._backup.name:
            raise ToolkitError(
                f"--force would keep {self.path} as {self._backup}, which is a run of its own.",
                "Rename that folder, or choose another --run-id.",
            )
        self._move_run(self._backup, self._surplus)
        self._backed_up = self._move_run(self._real, self._backup)

    def _move_run(self, source: Path, target: Path) -> bool:
        """Other runs below it and users' files stay. Returns whether anything moved."""
        entries = own_entries(source)
        whole = entries and len(entries) == len(os.listdir(source))
        if whole and not (source.is_symlink() or os.path.lexists(target)):
            self._move(source, target)
        else:
            for entry in entries:
                self._make(target)
                self._move(entry, target / entry.name)
        return bool(entries)

    def _move(self, source: Path, target: Path) -> None:
        files.replace(source, target)
        self._moves.append((source, target))

    def _make(self, folder: Path) -> None:
        missing = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        self._made += reversed(missing)

    def _roll_back(self) -> None:
        try:
            if self._started and self._settings.resume:
                self._remove_new_logs()
            elif self._started:
                for entry in own_entries(self._real):
                    _remove(entry)
                if self._real in self._made and self._real.is_dir() and not os.listdir(self._real):
                    self._real.rmdir()
            for source, target in reversed(self._moves):
                files.replace(target, source)
        except OSError as error:
            where = ", ".join(f"{source} is now {target}" for source, target in self._moves)
            logger.error(f"Could not put the earlier files back ({error}): {where}.")
        with contextlib.suppress(OSError):
            self._lock.unlink()
        for folder in reversed(self._made):
            with contextlib.suppress(OSError):  # other runs may have begun to use it
                folder.rmdir()

    def _remove_new_logs(self) -> None:
        for events in set(self.path.glob(_EVENT_FILES)) - self._earlier_events:
            events.unlink()
            with contextlib.suppress(OSError):
                events.parent.rmdir()
        for log in list(self.path.glob(_PLAYER_LOGS)):
            log.unlink()


def _remove(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()
    else:
        shutil.rmtree(path, ignore_errors=True)


def _identity(pid: int) -> str:
    """Process ids are reused, so the start time goes with them."""
    return f"{pid} {psutil.Process(pid).create_time()}"


def _holder(lock: Path) -> int | None:
    try:
        identity = lock.read_text(encoding="utf-8")
        pid = int(identity.partition(" ")[0])
        alive = psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return pid if alive and identity == _identity(pid) else None
    except (OSError, ValueError, psutil.Error):
        return None
