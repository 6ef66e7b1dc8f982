"""A contender of the update benchmarks, run in the environment of Stable-Baselines3 and SBX.

python peer_updates.py SB3|SBX|SB3-PPO|SBX-PPO BATCH LAYERS UNITS OBSERVATIONS ACTIONS

A negative number of actions is one branch of that many choices.
"""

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
from timing import BATCHED, MINIBATCHES, serve

STORED = 10_240


class Spaces(gymnasium.Env):
    def __init__(self, observations: int, actions: int) -> None:
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (observations,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (abs(actions),))
        if actions < 0:
            self.action_space = gymnasium.spaces.Discrete(-actions)

    def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
        return self.observation_space.sample(), {}

    def step(self, _: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.observation_space.sample(), np.random.normal(), False, False, {}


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


def ppo_epoch(
    library: Any, batch: int, layers: int, units: int, *spaces: int
) -> Callable[[], None]:
    steps = MINIBATCHES[batch] * batch
    options = {"n_steps": steps, "batch_size": batch, "n_epochs": 1, "device": "cpu"}
    options["policy_kwargs"] = {"net_arch": [units] * layers}
    model = library.PPO("MlpPolicy", Spaces(*spaces), **options).learn(steps)

    def run() -> None:
        model.train()
        if library is sbx:
            jax.block_until_ready((model.policy.actor_state.params, model.policy.vf_state.params))

    return run


def main(peer: str, batch: int, *shape: int) -> None:
    torch.set_num_threads(1)
    if peer.endswith("-PPO"):
        library = sbx if peer == "SBX-PPO" else stable_baselines3
        serve({peer.removesuffix("-PPO"): (ppo_epoch(library, batch, *shape), MINIBATCHES[batch])})
    elif peer == "SB3":
        model = filled(stable_baselines3, batch, *shape)
        serve({"SB3": (lambda: model.train(1, batch), 1)})
    else:
        model = filled(sbx, batch, *shape)
        counts = {"SBX": 1, "SBX batched": BATCHED}
        serve({name: (sbx_updates(model, count, batch), count) for name, count in counts.items()})


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
