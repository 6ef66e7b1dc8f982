"""Time SAC updates of Stable-Baselines3 and SBX. `sac_update.py` runs this in their environment.

Reads {name: [batch, layers, units, observations, actions]} as JSON from its first argument, and
prints {name: {peer: milliseconds an update}}.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
import sbx
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger
from timing import BATCHED, ROUNDS, milliseconds

STORED = 10_240


class Spaces(gymnasium.Env):
    def __init__(self, observations: int, actions: int) -> None:
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (observations,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (actions,))


def filled(library: Any, batch: int, layers: int, units: int, *spaces: int) -> Any:
    model = library.SAC(
        "MlpPolicy",
        Spaces(*spaces),
        batch_size=batch,
        buffer_size=STORED,
        policy_kwargs={"net_arch": [units] * layers},
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    replay, random = model.replay_buffer, np.random.default_rng(0)
    for column in (replay.observations, replay.next_observations, replay.actions, replay.rewards):
        column[...] = random.uniform(-1, 1, column.shape)
    replay.full = True
    return model


def sbx_updates(model: Any, count: int, batch: int) -> Callable[[], None]:
    def run() -> None:
        model.train(count, batch)
        jax.block_until_ready(model.policy.actor_state.params)

    return run


def measure(batch: int, *shape: int) -> dict[str, float]:
    sb3, jitted = filled(stable_baselines3, batch, *shape), filled(sbx, batch, *shape)
    contenders = {
        "SB3": (lambda: sb3.train(1, batch), 1),
        "SBX": (sbx_updates(jitted, 1, batch), 1),
        "SBX batched": (sbx_updates(jitted, BATCHED, batch), BATCHED),
    }
    rounds = [
        [milliseconds(call, 0.3) / count for call, count in contenders.values()]
        for _ in range(ROUNDS)
    ]
    return dict(zip(contenders, np.median(rounds, axis=0).tolist(), strict=True))


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps({name: measure(*shape) for name, shape in json.loads(sys.argv[1]).items()}))
