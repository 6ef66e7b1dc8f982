"""What an agent's script shows about each of its discrete branches."""

from collections.abc import Callable

from mla_toolkit.unity.scripts.actions import DISCRETE, trace_actions
from mla_toolkit.unity.scripts.codebase import Class
from mla_toolkit.unity.scripts.frame import Script


def choices_in_script(
    cls: Class | None, saved: Callable[[str], str | None], branches: tuple[int, ...]
) -> tuple[int | None, ...]:
    """For each branch, the fewest choices that the script needs.

    That is 0 for a branch that it never reads, and 1 for one that it reads without naming a choice.
    None is a branch that the code leaves open.
    """
    if cls is None or not cls.parses or not branches:
        return (None,) * len(branches)
    try:
        use = trace_actions(Script(cls.codebase, cls, saved), "OnActionReceived")
    except RecursionError:
        return (None,) * len(branches)
    read = {access.index for access in use.accesses if access.kind == DISCRETE}
    is_open = DISCRETE in use.untraced or cls.codebase.containing("GetStoredActionBuffers")
    return tuple(1 if index in read else None if is_open else 0 for index in range(len(branches)))
