"""Entries in stock's timers.json, for blocks so short that its own timer would be felt."""

from time import perf_counter

from mlagents_envs.timers import _get_thread_timer


class Timer:
    """As `hierarchical_timer`, without the generator behind it."""

    __slots__ = ("_name", "_stack", "_start")

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._stack = stack = _get_thread_timer().stack
        stack.append(stack[-1].get_child(self._name))
        self._start = perf_counter()

    def __exit__(self, *exception: object) -> None:
        self._stack.pop().add_time(perf_counter() - self._start)
