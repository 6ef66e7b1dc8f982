"""`trainer_type: poca` under mla-learn."""

from mlagents.trainers.poca.trainer import POCATrainer

from mla_toolkit.learning.stock_update import GuardedStockUpdate


class GuardedPOCATrainer(GuardedStockUpdate, POCATrainer):
    def _forget(self, agent: str) -> None:
        super()._forget(agent)
        self.collected_group_rewards.pop(agent, None)
