"""Wildcards in arguments."""

import glob
import os


def expanded(pattern: str) -> list[str]:
    """cmd and PowerShell leave `configs/*.yaml` to the program."""
    if os.path.exists(pattern) or not {"*", "?"} & set(pattern):
        return [pattern]
    return sorted(glob.glob(pattern, recursive=True)) or [pattern]
