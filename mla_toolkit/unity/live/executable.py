"""Finding a build's executable, and what its files tell about it."""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from mlagents_envs import env_utils

from mla_toolkit.errors import ToolkitError

_SYSTEMS = {".exe": "Windows", ".app": "macOS", ".x86_64": "Linux", ".x86": "Linux"}
_MOST_ENTRIES = 200  # looked at in each folder


def find_executable(build: str) -> str:
    """The file that `mlagents-learn --env BUILD` would launch."""
    if found := env_utils.validate_environment_path(build):
        return os.path.abspath(found)
    if not os.path.exists(build):
        advice = "Give the path of the executable made by File > Build Settings > Build."
        if on_path := shutil.which(build):
            advice = f"--env takes a path, not a command. Use: --env {on_path}"
        raise ToolkitError(f"The build {build} was not found.", advice)
    path, here = Path(build), _this_system()
    nearby = _build_near(path)
    instead = f"There is a {here} build nearby. Use: --env {nearby}" if nearby else ""
    if (system := _SYSTEMS.get(path.suffix.lower(), here)) != here:
        raise ToolkitError(
            f"{build} was built for {system}, and this is {here}.",
            instead
            or f"In Unity's Build Settings, set Target Platform to {here}, and build again.",
        )
    raise ToolkitError(
        f"{build} exists, but mlagents finds no build to launch there.",
        instead
        or "Give the executable that was built for this system: Game.exe on Windows, Game.x86_64"
        " on Linux, Game.app on macOS. Its folders must not have brackets, .app, .exe or .x86"
        " in their names.",
    )


def is_il2cpp(executable: str) -> bool:
    path = Path(executable)
    contents = path.parent.parent  # of an app bundle
    marks = (
        path.with_name("GameAssembly.dll"),
        path.with_name("GameAssembly.so"),
        path.with_name(f"{path.stem}_Data") / "il2cpp_data",
        contents / "Frameworks" / "GameAssembly.dylib",
    )
    return any(map(os.path.exists, marks))


def _this_system() -> str:
    return {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, "Linux")


def _build_near(path: Path) -> Path | None:
    """In its folder, below it or beside it. One of the same name wins."""
    is_folder = path.is_dir() and path.suffix.lower() != ".app"
    home = path if is_folder else path.parent
    beside = () if is_folder else _entries(Path(os.path.normpath(home / os.pardir)))
    builds = [
        entry
        for folder in (home, *_entries(home), *beside)
        for entry in _entries(folder)
        if _SYSTEMS.get(entry.suffix.lower()) == _this_system()
        and not entry.name.startswith("UnityCrashHandler")
        and (entry.stem == path.stem or folder == home or _has_data(entry))
        and env_utils.validate_environment_path(str(entry))
    ]
    return min(builds, key=lambda entry: entry.stem != path.stem, default=None)


def _has_data(build: Path) -> bool:
    """Whether Unity made it."""
    folders = (build.with_name(f"{build.stem}_Data"), build / "Contents" / "Resources" / "Data")
    return any(map(os.path.isdir, folders))


def _entries(folder: Path) -> Iterator[Path]:
    try:
        with os.scandir(folder) as entries:
            names = sorted(entry.name for entry in itertools.islice(entries, _MOST_ENTRIES))
    except OSError:
        names = []
    return (folder / name for name in names)
