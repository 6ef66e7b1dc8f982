"""The trainer configs, demonstrations and runs that lie in a project's folder, or beside it."""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from mla_toolkit.unity.text_file import TextFile, UnreadableFile

MOST_FOLDERS = 20_000
_LONGEST_CONFIG = 200_000  # bytes
_GENERATED = frozenset({"Library", "Temp", "Logs", "obj", "Packages", "node_modules"})
_BESIDE = ("config", "configs", "results")  # as in Unity's own repository
_PYTHON_ENVIRONMENT = frozenset({"pyvenv.cfg", "conda-meta"})
_RUN = frozenset({"run_logs", "configuration.yaml"})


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
    if not any(f"\n{key}:" in f"\n{text}" for key in ("behaviors", "default_settings")):
        return None
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        return ()
    sections = root.value if isinstance(root, yaml.MappingNode) else ()
    behaviors = next((value for key, value in sections if key.value == "behaviors"), None)
    pairs = behaviors.value if isinstance(behaviors, yaml.MappingNode) else ()
    return tuple(key.value for key, _ in pairs if isinstance(key.value, str))
