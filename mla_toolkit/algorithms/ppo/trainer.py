"""`trainer_type: ppo` under mla-learn."""

from mlagents.trainers.ppo.trainer import PPOTrainer

from mla_toolkit.learning.stock_update import GuardedStockUpdate


class GuardedPPOTrainer(GuardedStockUpdate, PPOTrainer):
    pass
