"""The cost of one step over gRPC: stock's UnityEnvironment against our Connection.

Both drive the same mla-mock process with zero actions, so the mock's own time is in both figures.
"""

import os
import shutil
import socket
import statistics
import sysconfig
import time

from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

from mla_toolkit.unity.live.connection import connect

MLA_MOCK = shutil.which("mla-mock", path=sysconfig.get_path("scripts"))
MOCKS = ("racecar-fixed", "ball", "masked", "image")
STEPS = 1000
ROUNDS = 3


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def stock(mock):
    return UnityEnvironment(
        MLA_MOCK,
        base_port=free_port(),
        additional_args=[mock, "-logFile", os.devnull],
        side_channels=[StatsSideChannel()],
    )


def ours(mock):
    return connect(MLA_MOCK, free_port(), arguments=[mock])


def microseconds_per_step(environment):
    try:
        environment.reset()
        start = time.perf_counter()
        for _ in range(STEPS):
            environment.step()
        return (time.perf_counter() - start) / STEPS * 1e6
    finally:
        environment.close()


def main():
    print(f"{'mock':16}{'stock us':>10}{'ours us':>10}{'speed-up':>10}")
    for mock in MOCKS:
        rounds = [
            [microseconds_per_step(way(mock)) for way in (stock, ours)] for _ in range(ROUNDS)
        ]
        slow, fast = map(statistics.median, zip(*rounds, strict=True))
        print(f"{mock:16}{slow:10.0f}{fast:10.0f}{slow / fast:9.1f}x")


if __name__ == "__main__":
    main()
