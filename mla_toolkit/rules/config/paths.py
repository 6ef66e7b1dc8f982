"""Files that a config names."""

import os
from collections.abc import Callable

from mla_toolkit.config.settings import Setting
from mla_toolkit.config.trainer_config import Config
from mla_toolkit.findings import Finding, Rule, Severity

MISSING_FILE = Rule(
    "missing-file",
    Severity.ERROR,
    "A demo, a checkpoint or a build that the config names is not there.",
    "mlagents looks for relative paths from the folder that it runs in, not from the config's"
    " folder. Where the file is found from the config's folder or one above it, this is a warning"
    " that says where to run.",
)


def locate(config: Config, path: str, exists: Callable[[str], bool]) -> str | None:
    """The folder from which `path` exists: "" for the working folder, or one above the config."""
    if exists(path):
        return ""
    folder = os.path.abspath(config.file)
    while (parent := os.path.dirname(folder)) != folder:
        folder = parent
        if exists(os.path.join(folder, path)):
            return folder
    return None


def missing_file(config: Config, setting: Setting, found_from: str | None) -> Finding:
    """For a path that `locate` did not find from the working folder."""
    path = setting.value
    where = "" if os.path.isabs(path) else f" from the working folder, {os.getcwd()}"
    fix = "Correct the path, or remove the setting."
    if path.startswith("~"):
        fix = "Write the path in full: mlagents does not expand ~."
    elif not path.isprintable():
        fix = "Use forward slashes: inside double quotes, \\n and \\t are not folder separators."
    elif "\\" in path and os.sep == "/":
        fix += " Only Windows takes backslashes; forward slashes work everywhere."
    if found_from:
        fix = f"Start training in {found_from}, from where it is found, or write the path in full."
    return MISSING_FILE.finding(
        f"{setting.key} '{path}' is not found{where}, so the run crashes as it starts.",
        fix,
        setting.place,
        behavior=setting.behavior,
        severity=Severity.WARNING
        if found_from and not config.launch.by_mla_learn
        else Severity.ERROR,
    )
