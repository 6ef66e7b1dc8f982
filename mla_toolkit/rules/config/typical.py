"""Settings that are valid, and far from what Unity recommends."""

from collections.abc import Iterator

from mla_toolkit.config.ranges import Range, typical_ranges
from mla_toolkit.config.settings import Setting
from mla_toolkit.config.trainer_config import Config
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.rules.config.wording import listed, shown, whereabouts

FAR_FROM_TYPICAL = Rule(
    "far-from-typical",
    Severity.INFO,
    "Settings lie far outside the ranges that Unity documents.",
    "Such as a batch of 8, 4 hidden units or `gamma: 0.5`. Training runs, and often learns slowly"
    " or not at all. Unity's own examples leave these ranges too, so only values well beyond them"
    " count. One finding lists them all. A behavior with `Heuristic` in its name is left out, since"
    " its settings are usually placeholders for a scripted agent.",
)

_BATCH, _BUFFER = "hyperparameters.batch_size", "hyperparameters.buffer_size"
_MOST_LISTED = 12


def check_typical(config: Config) -> Iterator[Finding]:
    trainers = config.trainers if config.trains else []
    # An anchor or default_settings gives many behaviors the value that is written in one place.
    far = {each.place: (each, usual) for trainer in trainers for each, usual in _far(trainer)}
    found = sorted(far.values(), key=lambda entry: entry[0].node.start)
    if not found:
        return
    owners = {setting.behavior for setting, _ in found}
    told = [_told(setting, usual, with_line=len(owners) > 1) for setting, usual in found]
    if len(told) > _MOST_LISTED:
        told[_MOST_LISTED - 1 :] = [f"and {len(told) - _MOST_LISTED + 1} more"]
    keys = listed(dict.fromkeys(setting.key for setting, _ in found))
    yield FAR_FROM_TYPICAL.finding(
        f"Far outside Unity's typical ranges: {'; '.join(told)}. The agent may learn slowly, or not"
        " at all.",
        f"Unless you mean it, move {keys} into range. mla-init writes a config that fits your"
        " agents.",
        found[0][0].place,
        behavior=found[0][0].behavior if len(owners) == 1 else None,
    )


def _far(trainer: Setting) -> Iterator[tuple[Setting, Range]]:
    if "heuristic" in trainer.key.lower():
        return
    # Faulty values, and a buffer below the batch, have findings of their own.
    is_swapped = (trainer[_BUFFER] or 0) < (trainer[_BATCH] or 0)
    for path, usual in typical_ranges(trainer["trainer_type"]).items():
        setting = trainer.find(path)
        if setting is None or setting.value is None or setting.reading.fault:
            continue
        if usual.is_far(setting.value) and not (is_swapped and path in (_BATCH, _BUFFER)):
            yield setting, usual


def _told(setting: Setting, usual: Range, with_line: bool) -> str:
    line = f" {whereabouts(setting.place)}" if with_line and setting.place else ""
    return f"{setting.key} is {shown(setting.node)}{line} (typical: {usual})"
