"""Reward signals."""

from collections.abc import Iterator

from mla_toolkit.config.settings import Setting
from mla_toolkit.config.trainer_config import Config
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.rules.config.values import IGNORED_SETTING, WRONG_TYPE
from mla_toolkit.rules.config.wording import listed, whereabouts

NO_REWARD_SIGNALS = Rule(
    "no-reward-signals",
    Severity.ERROR,
    "`reward_signals` is empty.",
    "mlagents loads the config, and crashes once training starts.",
)
NO_EXTRINSIC_REWARD = Rule(
    "no-extrinsic-reward",
    Severity.WARNING,
    "The rewards from your game are not used.",
    "Listing any reward signal replaces the default one, so with only `curiosity` listed,"
    " `AddReward` and `SetReward` have no effect on learning. With GAIL this may be pure"
    " imitation, and it is an info.",
)
POCA_REWARD_SIGNAL = Rule(
    "poca-reward-signal",
    Severity.WARNING,
    "POCA is given a reward signal other than `extrinsic`.",
    "mlagents runs it, but says that it is unsupported and that results may be unexpected.",
)


def check_rewards(config: Config, trainer: Setting) -> Iterator[Finding]:
    section = trainer.find("reward_signals")
    if section is None or section.reading.fault:
        return
    signals = section.children
    if not signals and not section.strays:
        yield NO_REWARD_SIGNALS.finding(
            "reward_signals is empty, so the run crashes once training starts.",
            "Remove it, or add `extrinsic: {gamma: 0.99, strength: 1.0}` to it.",
            section.place,
            behavior=trainer.behavior,
        )
    elif config.trains and "extrinsic" not in signals and not section.strays:
        yield NO_EXTRINSIC_REWARD.finding(
            f"reward_signals has only {listed(signals)}, so the rewards that your game gives are"
            " not learned from.",
            "To use them, add `extrinsic: {gamma: 0.99, strength: 1.0}` under reward_signals.",
            section.place,
            behavior=trainer.behavior,
            severity=Severity.INFO if "gail" in signals else Severity.WARNING,
        )
    for signal in signals.values():
        yield from _signal(config, trainer, signal)


def _signal(config: Config, trainer: Setting, signal: Setting) -> Iterator[Finding]:
    network = signal.find("network_settings")
    if network is None:
        return
    if signal.key == "extrinsic":
        yield from _network_of_extrinsic(trainer, network)
        return
    if trainer["trainer_type"] == "poca":
        yield POCA_REWARD_SIGNAL.finding(
            f"POCA does not support the {signal.key} reward. It runs, but may not help.",
            f"Remove {signal.key}, or set `trainer_type: ppo`.",
            signal.place,
            behavior=trainer.behavior,
        )
    if network.has("memory"):
        yield IGNORED_SETTING.finding(
            f"{signal.key} has no memory, so mlagents ignores this section.",
            "Remove it."
            if trainer.find("network_settings.memory")
            else "Remove it, or move it to the behavior's own network_settings.",
            network.at("memory"),
            behavior=trainer.behavior,
        )
    size = signal.find("encoding_size")
    if size and size.in_file and size.node.value is None and not network.given:
        yield WRONG_TYPE.finding(
            "encoding_size is empty, and mlagents takes that for the network's size and crashes.",
            "Remove the line.",
            size.place,
            behavior=trainer.behavior,
        )


def _network_of_extrinsic(trainer: Setting, network: Setting) -> Iterator[Finding]:
    """mlagents writes this section, at its defaults, into every run's configuration.yaml."""
    changed = {
        key: setting
        for key, setting in network.children.items()
        if setting.children or setting.value not in (None, setting.schema.get("default"))
    }
    if not changed:
        return
    own = trainer.find("network_settings")
    lost = [key for key, setting in changed.items() if not _same(setting, own and own.find(key))]
    fix = "Move network_settings out of reward_signals, level with trainer_type."
    if written := trainer.node.get("network_settings"):
        fix = (
            f"Remove this section. To change the behavior's network, set {listed(lost)} in the"
            f" network_settings {whereabouts(written.key_place)}."
        )
    message = f"The extrinsic reward has no network, so mlagents ignores {listed(lost)} here."
    if not lost:
        message = "The extrinsic reward has no network. This section only repeats the behavior's."
        fix = "Remove it."
    yield IGNORED_SETTING.finding(
        message,
        fix,
        network.place,
        behavior=network.behavior,
        severity=Severity.WARNING if lost else Severity.INFO,
    )


def _same(first: Setting, second: Setting | None) -> bool:
    if second is None:
        return False
    inner = (_same(each, second.children.get(key)) for key, each in first.children.items())
    return first.value == second.value and all(inner)
