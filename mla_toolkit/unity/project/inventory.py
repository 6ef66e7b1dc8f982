"""The trainer configs, demonstrations and runs that lie in a project's folder, or beside it."""

import os
import re
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from mla_toolkit.unity.text_file import TextFile, UnreadableFile

MOST_FOLDERS = 20_000
_LONGEST_CONFIG = 200_000  # bytes
_GENERATED = frozenset({"Library", "Temp", "Logs", "obj", "Packages", "node_modules"})
_BESIDE = ("config", "configs", "results")  # as in Unity's own repository
_PYTHON_ENVIRONMENT = frozenset({"pyvenv.cfg", "conda-meta"})
_RUN = frozenset({"run_logs", "configuration.yaml"})
# Projects hold dozens of configs, and parsing them all as YAML would double the time of a check.
_BEHAVIORS = re.compile(r"^behaviors:.*((?:\n(?:[ \t#].*)?$)*)", re.MULTILINE)
_KEY = re.compile(r"^([ \t]+)([^\s#][^:\n]*):", re.MULTILINE)
_DEFAULTS = re.compile(r"^default_settings:", re.MULTILINE)


@dataclass
class Inventory:
    configs: dict[Path, tuple[str, ...]] = field(default_factory=dict)  # with their behaviors
    demos: list[Path] = field(default_factory=list)
    runs: list[Path] = field(default_factory=list)
    is_complete: bool = True


def take_inventory(root: Path) -> Inventory:
    inventory = Inventory()
    pending = deque([root, *(root.parent / name for name in _BESIDE)])
    for _ in range(MOST_FOLDERS):
        if not pending:
            return inventory
        pending += _visit(pending.popleft(), inventory)
    inventory.is_complete = False
    return inventory


def _visit(folder: Path, inventory: Inventory) -> list[Path]:
    """Note what the folder holds, and give the folders to go on with."""
    try:
        with os.scandir(folder) as listing:
            entries = {e.name: e.is_dir(follow_symlinks=False) for e in listing}
    except OSError:
        return []
    if not _PYTHON_ENVIRONMENT.isdisjoint(entries):
        return []
    if "run_logs" in entries or (_RUN & entries.keys() and folder.parent.name.lower() == "results"):
        inventory.runs.append(folder)
        return []
    inner = []
    for name, is_folder in sorted(entries.items()):
        if name.startswith("."):
            continue
        if is_folder and name not in _GENERATED:
            inner.append(folder / name)
        elif name.endswith(".demo"):
            inventory.demos.append(folder / name)
        elif name.endswith((".yaml", ".yml")) and (names := _behaviors(folder / name)) is not None:
            inventory.configs[folder / name] = names
    return inner


def _behaviors(path: Path) -> tuple[str, ...] | None:
    """None for a file that is no trainer config."""
    try:
        if path.stat().st_size > _LONGEST_CONFIG:
            return None
        text = TextFile.read(path).text
    except (OSError, UnreadableFile):
        return None
    if section := _BEHAVIORS.search(text):
        keys = _KEY.findall(section[1])
        return tuple(name.strip("'\" ") for indent, name in keys if indent == keys[0][0])
    return () if _DEFAULTS.search(text) else None
