"""The entry point that mlagents calls to find trainer plugins."""

from typing import Any


def register() -> tuple[dict[str, Any], dict[str, Any]]:
    return {}, {}
