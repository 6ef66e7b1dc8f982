"""What SAC cannot train, said before the first step and not by a tensor error later."""

from mlagents.trainers.settings import TrainerSettings
from mlagents_envs.base_env import BehaviorSpec

from mla_toolkit.errors import ToolkitError

_POSITIVE = (
    "batch_size",
    "buffer_size",
    "steps_per_update",
    "reward_signal_steps_per_update",
    "init_entcoef",
    "max_entcoef",
    "max_grad_norm",
    "tau",
)


def check_spec(behavior: str, spec: BehaviorSpec) -> None:
    continuous, branches = spec.action_spec
    if not continuous and not branches:
        raise ToolkitError(
            f"{behavior} has no actions, so there is nothing to learn.",
            "Under Behavior Parameters > Actions, set Continuous Actions or Discrete Branches.",
        )
    for index, size in enumerate(branches):
        if size < 1:
            raise ToolkitError(
                f"{behavior}: discrete branch {index} has size {size}, so nothing can be picked.",
                f"Under Behavior Parameters > Actions, set Branch {index} Size to 2 or more, or"
                " lower Discrete Branches.",
            )
    if not spec.observation_specs:
        raise ToolkitError(
            f"{behavior} has no observations.",
            "Set Behavior Parameters > Vector Observation > Space Size, or add a sensor.",
        )


def check_settings(behavior: str, settings: TrainerSettings) -> None:
    hyper = settings.hyperparameters
    for name in _POSITIVE:
        value = getattr(hyper, name)
        highest = 1 if name == "tau" else float("inf")
        if value is not None and not 0 < value <= highest:
            raise ToolkitError(
                f"{behavior}: hyperparameters > {name} is {value}.",
                f"Set it above 0{' and to at most 1' * (highest == 1)}.",
            )
    if not settings.reward_signals:
        raise ToolkitError(
            f"{behavior}: reward_signals is empty.", "Add `extrinsic`, or remove it."
        )
    if settings.network_settings.deterministic:
        raise ToolkitError(
            f"{behavior}: SAC learns by exploring, and `deterministic` turns exploration off.",
            "Remove --deterministic and network_settings > deterministic, or add --inference.",
        )
