"""One SAC update: gradients by either path, then the guard, Adam and the target network."""

import math
from typing import Any

import numpy as np
import torch
from mlagents.trainers.optimizer.torch_optimizer import TorchOptimizer
from mlagents.trainers.policy.torch_policy import TorchPolicy
from mlagents.trainers.settings import TrainerSettings
from mlagents.trainers.torch_entities.networks import ValueNetwork
from mlagents.trainers.torch_entities.utils import ModelUtils

from mla_toolkit.algorithms.sac.diagnosis import diagnose
from mla_toolkit.algorithms.sac.networks import Networks
from mla_toolkit.algorithms.sac.objective import Objective, Stream
from mla_toolkit.algorithms.sac.saved_state import STATE_KEY, SavedState
from mla_toolkit.algorithms.sac.schedule import Schedule
from mla_toolkit.algorithms.sac.settings import HardenedSACSettings
from mla_toolkit.learning import reward_signals
from mla_toolkit.learning.batch import Batch
from mla_toolkit.learning.dense import obstacle_to_tracing
from mla_toolkit.learning.gradients import PlainGradients, TracedGradients, choose_gradients
from mla_toolkit.learning.policy import draw_generator
from mla_toolkit.learning.rows import StepShape
from mla_toolkit.learning.update_guard import UpdateGuard
from mla_toolkit.learning.weights import Weights, gather

SMALLEST_COEFFICIENT = 1e-8
_FINAL_LEARNING_RATE = 1e-10  # where stock's linear schedule ends
_LOSS_STATS = ("Losses/Policy Loss", "Losses/Value Loss", "Losses/Q1 Loss", "Losses/Q2 Loss")


class HardenedSACOptimizer(TorchOptimizer):
    def __init__(self, policy: TorchPolicy, settings: TrainerSettings, guard: UpdateGuard) -> None:
        super().__init__(policy, settings)
        self._settings: HardenedSACSettings = settings.hyperparameters
        self._guard = guard
        hyper = self._settings
        self.networks = networks = Networks(policy, list(self.reward_signals), hyper.init_entcoef)
        self.random = draw_generator()
        self.step_shape = StepShape.of(policy.behavior_spec)
        self.weights = Weights(
            actor=list(networks.actor.parameters()),
            critics=[*networks.q.parameters(), *networks.value.parameters()],
            coefficients=list(networks.log_coefficients.parameters()),
        )
        self._value_weights = self.weights["critics"].values_of(list(networks.value.parameters()))
        self._target_weights = gather(list(networks.target.parameters()))
        self._log_coefficient_range = (
            math.log(min(SMALLEST_COEFFICIENT, hyper.init_entcoef)),
            math.log(max(hyper.max_entcoef, hyper.init_entcoef)),
        )
        self._learning_rate = ModelUtils.DecayedValue(
            hyper.learning_rate_schedule,
            hyper.learning_rate,
            _FINAL_LEARNING_RATE,
            settings.max_steps,
        )
        self.updates = Schedule(hyper.buffer_init_steps, hyper.steps_per_update)
        self.signal_updates = Schedule(
            hyper.buffer_init_steps, hyper.reward_signal_steps_per_update
        )
        schedules = {"updates": self.updates, "signal_updates": self.signal_updates}
        self.saved_state = SavedState(networks.log_coefficients, schedules)
        self.gradients, self.path = self._choose_path()
        self._loss_history: list[list[float]] = []
        reward_signals.protect_helpers(self, guard)

    @property
    def critic(self) -> ValueNetwork:
        return self.networks.value

    def _choose_path(self) -> tuple[PlainGradients | TracedGradients, str]:
        """The way to compute gradients, and a sentence on why."""
        streams = tuple(
            Stream(name, signal.gamma, not signal.ignore_done)
            for name, signal in self.reward_signals.items()
        )
        body, rows = self.networks.actor.network_body, self._settings.batch_size

        def example() -> tuple[Batch[np.ndarray], np.ndarray]:
            batch = self.step_shape.example_batch(rows, len(streams))
            return batch, batch.continuous[::-1].copy()

        return choose_gradients(
            lambda traced: Objective(self.networks, streams, traced),
            self.weights,
            obstacle_to_tracing(body) if self._settings.tuned_update else "tuned_update is false",
            example,
            rows * body.h_size,
            torch.get_num_threads(),
            f"{self._guard.behavior}: the fast SAC update",
        )

    def learn(
        self, batch: Batch[np.ndarray], noise: np.ndarray | None = None
    ) -> list[float] | None:
        """Update from a batch out of replay. Returns the losses, or None if it was skipped."""
        if noise is None:
            noise = self.random.standard_normal(batch.continuous.shape, dtype=np.float32)
        batch.rewards = reward_signals.rewards(self.reward_signals, batch)
        losses = self.gradients.compute(batch, noise)
        if not (math.isfinite(sum(losses)) and self.weights.gradient_is_finite()):
            self._guard.skip(
                "SAC", diagnose(batch, list(self.reward_signals), losses, self.weights)
            )
            return None
        self._guard.passed("SAC")
        if self._settings.max_grad_norm is not None:
            for name in ("actor", "critics"):
                self.weights[name].clip_gradient(self._settings.max_grad_norm)
        self.weights.step(self._learning_rate.get_value(self.policy.get_current_step()))
        self.weights["coefficients"].values.clamp_(*self._log_coefficient_range)
        self._target_weights.lerp_(self._value_weights, self._settings.tau)
        self._loss_history.append(losses)
        return losses

    @torch.no_grad()
    def take_stats(self) -> dict[str, float]:
        """Stock's statistics, over the updates since the last call."""
        if not self._loss_history:
            return {}
        stats = dict(zip(_LOSS_STATS, np.mean(self._loss_history, axis=0).tolist(), strict=False))
        self._loss_history.clear()
        coefficients = self.networks.log_coefficients
        by_branch = coefficients.discrete.exp().tolist()
        live = [by_branch[branch] for branch in self.networks.layout.live]
        return stats | {
            "Policy/Discrete Entropy Coeff": float(np.mean(live or self._settings.init_entcoef)),
            "Policy/Continuous Entropy Coeff": coefficients.continuous.exp().item(),
            "Policy/Learning Rate": self.weights["actor"].learning_rate,
        }

    def get_modules(self) -> dict[str, Any]:
        modules = {
            "Optimizer:q_network": self.networks.q,
            "Optimizer:value_network": self.networks.value,
            "Optimizer:target_network": self.networks.target,
            "Optimizer:policy_optimizer": self.weights["actor"],
            "Optimizer:value_optimizer": self.weights["critics"],
            "Optimizer:entropy_optimizer": self.weights["coefficients"],
            STATE_KEY: self.saved_state,
        }
        for signal in self.reward_signals.values():
            modules |= signal.get_modules()
        return modules
