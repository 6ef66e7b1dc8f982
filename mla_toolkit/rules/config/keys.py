"""Keys that are unknown, in the wrong place, missing or deprecated."""

from collections.abc import Iterator

from mla_toolkit.config.document import Node
from mla_toolkit.config.schema import resolve, sections_with, variants
from mla_toolkit.config.settings import MOST_STRAYS, RENAMED_KEYS, Setting
from mla_toolkit.config.spelling import nearest
from mla_toolkit.config.trainer_config import Config
from mla_toolkit.findings import Edit, Finding, Rule, Severity
from mla_toolkit.rules.config.wording import label, listed, rewrite, shorten

UNKNOWN_KEY = Rule(
    "unknown-key",
    Severity.ERROR,
    "A key that mlagents does not know.",
    "In most sections mlagents stops on it. In `network_settings`, `memory`, `self_play`,"
    " `behavioral_cloning`, `torch_settings`, `completion_criteria` and samplers it silently uses"
    " the default instead, so `hiden_units: 512` trains with 128. `--fix` corrects clear typos.",
)
MISPLACED_KEY = Rule(
    "misplaced-key",
    Severity.ERROR,
    "A real key, in the wrong section or under the wrong trainer.",
    "Usually the indentation is off, or the trainer type was changed and its hyperparameters were"
    " not: `beta` and `epsilon` belong to PPO and POCA, and `tau` to SAC.",
)
MISSING_KEY = Rule(
    "missing-key",
    Severity.ERROR,
    "A section lacks a key that has no default.",
    "For example, GAIL and cloning need `demo_path`, and a lesson needs `name` and `value`.",
)
DEPRECATED_KEY = Rule(
    "deprecated-key",
    Severity.WARNING,
    "A key or flag from an older mlagents.",
    "`framework`, `--train` and `--load` do nothing now. `encoding_size` is ignored once the"
    " reward signal has `network_settings`, its own or from `default_settings`. This is an info"
    " where nothing is lost.",
)

_RETIRED = {
    "use_recurrent": "Remove it. To use memory, add a `memory:` section under network_settings.",
    "pretraining": "It is now called behavioral_cloning.",
    "num_update": "SAC now takes steps_per_update, under hyperparameters.",
    "train_interval": "SAC now takes steps_per_update, under hyperparameters.",
    "parameter_randomization": "It is now called environment_parameters.",
}


def check_keys(config: Config) -> Iterator[Finding | str]:
    strays = [(section, node) for section in config.root.walk() for node in section.strays]
    for section, node in strays[:MOST_STRAYS]:
        if not (_awaits_trainer_type(config, section, node) or _is_shapeless_sampler(section)):
            yield from _stray(config, section, node)
    if len(strays) > MOST_STRAYS:
        yield f"{len(strays) - MOST_STRAYS:,} more unknown keys."
    for setting in config.root.walk():
        yield from _missing(setting)
        yield from _deprecated(setting)


def _awaits_trainer_type(config: Config, section: Setting, node: Node) -> bool:
    """Another trainer's key is not at fault where no trainer was named."""
    trainer = section.parent
    if section.key != "hyperparameters" or trainer is None or node.key is None:
        return False
    unnamed = not trainer.has("trainer_type")
    return unnamed and any(choice for _, choice in sections_with(node.key.text, config.schema))


def _is_shapeless_sampler(section: Setting) -> bool:
    """One finding that shows a sampler's form helps more than one for each of its keys."""
    key = "sampler_parameters"
    needs_it = key in section.schema.get("required", ())
    return needs_it and key not in section.children and not section.hints_at(key)


def _stray(config: Config, section: Setting, node: Node) -> Iterator[Finding]:
    key = node.key.text if node.key else ""
    if section.path == ("behaviors",) and key not in config.schema["properties"]:
        if node is section.strays[0]:
            yield MISPLACED_KEY.finding(
                f"{key} stands where a behavior's name should, so mlagents takes it for one.",
                "Put your Behavior Name below `behaviors:`, and indent its settings below that.",
                node.key_place,
            )
        return
    ignored = section.schema.get("x-ignores-unknown-keys")
    outcome = "mlagents silently ignores it" if ignored else "mlagents refuses the config"
    if section.path in (("behaviors",), ("environment_parameters",)):
        outcome = "mlagents takes it for a name"
    rule, fix, edits = _remedy(config, section, node, key)
    where = "at the top level" if section.parent is None else f"of {label(section)}"
    if section.key == "hyperparameters" and section.parent:
        where = f"of {section.parent['trainer_type']}'s hyperparameters"
    yield rule.finding(
        f"{shorten(key) or 'An empty key'} is not a setting {where}: {outcome}.",
        fix,
        node.key_place,
        behavior=section.behavior,
        edits=edits,
    )


def _remedy(
    config: Config, section: Setting, node: Node, key: str
) -> tuple[Rule, str, tuple[Edit, ...]]:
    known = section.schema.get("properties", {})
    if meant := next((k for k, child in section.children.items() if child.node is node), None):
        return UNKNOWN_KEY, f"Did you mean {meant}?", rewrite(config, node.key, meant)
    if advice := _where_it_belongs(config, section, key):
        return MISPLACED_KEY, advice, ()
    if key in _RETIRED:
        return UNKNOWN_KEY, _RETIRED[key], ()
    if guess := nearest(RENAMED_KEYS.get(key, key), known):
        return UNKNOWN_KEY, f"Did you mean {guess}?", ()
    if ":" in key or "=" in key:
        return UNKNOWN_KEY, "Write `key: value`, with a space after the colon.", ()
    if section.parent is None and isinstance(node.value, dict):
        if config.text.startswith("&", node.start):
            return UNKNOWN_KEY, "Put the &anchor where its settings are first used.", ()
        if {"trainer_type", "hyperparameters", "max_steps"} & node.value.keys():
            return MISPLACED_KEY, "If this is a behavior, indent it under `behaviors:`.", ()
    everywhere = (k for part in config.schema["definitions"].values() for k in part["properties"])
    if guess := nearest(key, everywhere):
        return UNKNOWN_KEY, f"Did you mean {guess}? {_where_it_belongs(config, section, guess)}", ()
    return UNKNOWN_KEY, f"Remove it. Settings here are {listed(known)}.", ()


def _where_it_belongs(config: Config, section: Setting, key: str) -> str:
    here = section.path
    if here[:1] in (("behaviors",), ("default_settings",)):
        here = ("behaviors", "<name>", *here[2 if here[0] == "behaviors" else 1 :])
    found = sections_with(key, config.schema)
    if not found:
        return ""
    types = [choice for path, choice in found if choice and path[-1:] == here[-1:]]
    if types:
        kind = "trainer_type" if section.key == "hyperparameters" else "sampler_type"
        owners = listed(dict.fromkeys(types), "or")
        return f"It belongs to {kind} {owners}. Remove it, or change {kind}."
    path = min(
        (path for path, _ in found),
        key=lambda path: (_distance(here, path), "hyperparameters" not in path),
    )
    if not path:
        return "Move it to the top level, with no indentation."
    if path == ("behaviors", "<name>"):
        return "Move it directly under the behavior's name, level with trainer_type."
    inner = path[2:] if path[0] == "behaviors" else path
    return f"Move it under {' > '.join(inner)}."


def _distance(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """Steps up and down the tree, where going down into a sibling section is the likelier fix."""
    pairs = enumerate(zip(first, second, strict=False))
    shared = next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
    return 2 * (len(first) - shared) + len(second) - shared


def fitting_trainers(config: Config, keys: set[str]) -> list[str]:
    """The trainer types that take all of these hyperparameters."""
    return [
        choice
        for _, choice, _, schema in variants(config.schema["definitions"]["TrainerSettings"])
        if keys <= resolve(schema, config.schema)["properties"].keys()
    ]


def _missing(section: Setting) -> Iterator[Finding]:
    if not isinstance(section.node.value, dict) or not section.in_file:
        return
    required = section.schema.get("required", ())
    strays_above = {n.key.text for n in section.parent.strays if n.key} if section.parent else ()
    missing = [
        key
        for key in required
        if key not in section.children and not section.hints_at(key) and key not in strays_above
    ]
    if missing:
        fix = f"Add {listed(f'`{key}:`' for key in missing)} to it."
        if _is_shapeless_sampler(section):
            fix = (
                "Write a plain number, or a sampler such as {sampler_type: uniform,"
                " sampler_parameters: {min_value: 1, max_value: 2}}."
            )
        yield MISSING_KEY.finding(
            f"{label(section)} has no {listed(missing)}, so mlagents refuses the config.",
            fix,
            section.place,
            behavior=section.behavior,
        )


def _deprecated(setting: Setting) -> Iterator[Finding]:
    section, severity = setting.parent, Severity.INFO
    if section is None or not setting.given or setting.reading.fault or setting.schema == {}:
        return
    if setting.key not in section.schema.get("properties", ()):
        return
    if setting.key == "framework" or (setting.key == "train_model" and setting.value):
        message, fix = f"{setting.key} does nothing now.", "Remove it."
    elif setting.key == "load_model" and setting.value and not section["resume"]:
        message = "--load and load_model do nothing now: the run starts from scratch."
        fix, severity = "Use --resume.", Severity.WARNING
    elif setting.key == "encoding_size" and setting.value is not None:
        units = section["network_settings.hidden_units"]
        message = "encoding_size is deprecated."
        fix = f"Write network_settings: {{hidden_units: {setting.value}}} under {section.key}."
        overruled = section.has("network_settings") or section.base
        if overruled and units in (None, setting.value):
            fix = "Remove it: network_settings has the same size."
        elif overruled:
            message = f"encoding_size is ignored in favour of network_settings, which has {units}."
            severity = Severity.WARNING
    else:
        return
    place = setting.node.key_place if setting.in_file else None
    yield DEPRECATED_KEY.finding(message, fix, place, behavior=setting.behavior, severity=severity)
