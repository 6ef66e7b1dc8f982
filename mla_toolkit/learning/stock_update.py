"""Stock's own update, guarded and on quicker layers."""

from typing import Any

from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents_envs.base_env import BehaviorSpec

from mla_toolkit.learning import refusals
from mla_toolkit.learning.policy import QuickPolicy
from mla_toolkit.learning.trainer import SafeTrainer
from mla_toolkit.upstream.quick_layers import keep_freed_memory, quicken
from mla_toolkit.upstream.update_statistics import drop_non_finite_statistics


class GuardedStockUpdate(SafeTrainer):
    """Skips every optimizer step whose gradient is not finite, and chooses actions quickly."""

    def _new_policy(self, parsed_behavior_id: BehaviorIdentifiers, spec: BehaviorSpec) -> Any:
        refusals.check_spec(self.brain_name, spec)
        actor = super()._new_policy(parsed_behavior_id, spec).actor
        settings = self.trainer_settings.network_settings
        return QuickPolicy(self.seed, spec, settings, lambda **_: actor, {})

    def _prepare(self) -> None:
        quicken(self.policy.actor)
        quicken(self.optimizer.critic)
        keep_freed_memory()
        own = {self.get_trainer_name().upper(): self.optimizer, "cloning": self.optimizer.bc_module}
        for part, learner in (own | self.optimizer.reward_signals).items():
            if hasattr(learner, "optimizer"):
                self.guard.protect(learner.optimizer, part)
                drop_non_finite_statistics(learner)
