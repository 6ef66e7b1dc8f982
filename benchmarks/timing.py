"""Timing of short calls, shared by the update benchmarks. Needs only the standard library."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

# The peers, and what our tasks need beside them.
PEERS = (
    "stable-baselines3",
    "sbx-rl",
    "gymnasium[mujoco]",
    "grpcio",
    "protobuf",
    "psutil",
    "pyyaml",
    "rich",
)
ROUNDS = 15
BATCHED = 16  # updates in one call, where a library can share work among them
MINIBATCHES = {64: 64, 128: 16, 2048: 4}  # in an epoch of PPO, by their size


def milliseconds(call: Callable[[], object], seconds: float = 3.0) -> float:
    """The median wall time of `call`, after one call to warm up."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times) < 2:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def serve(calls: Mapping[str, tuple[Callable[[], object], int]]) -> None:
    """Be a contender of `take_turns`. Beside each call is the number of updates that it makes."""
    for _ in sys.stdin:
        times = {name: milliseconds(call, 0.2) / count for name, (call, count) in calls.items()}
        print(json.dumps(times), flush=True)


def take_turns(commands: Sequence[Sequence[object]]) -> dict[str, float]:
    """The median milliseconds of each contender's calls.

    Each has a process of its own, since what one has allocated changes the speed of the others.
    They take turns, so that a machine's slow spells fall on all of them.
    """
    times: dict[str, list[float]] = {}
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        contenders = [
            stack.enter_context(subprocess.Popen(list(map(str, command)), **pipes))
            for command in commands
        ]
        for contender in contenders * (1 + ROUNDS):
            print(file=contender.stdin, flush=True)
            for name, value in json.loads(contender.stdout.readline()).items():
                times.setdefault(name, []).append(value)
    # In the first round some are still starting up.
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def peers_python() -> Path:
    """They need a newer numpy than mlagents allows, so they get an environment of their own."""
    home = Path(__file__).resolve().parent.parent / ".tools" / "peers"
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    complete = home / "complete"
    if not complete.exists():
        venv.create(home, clear=True)
        # Pip can search for over ten minutes among the releases of JAX.
        install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python]
        subprocess.run([*install, *PEERS], check=True)
        subprocess.run([*install, "--no-deps", "mlagents-envs==1.1.0"], check=True)
        complete.touch()
    return python
