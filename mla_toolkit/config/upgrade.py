"""Configs of mlagents 0.18 and earlier, in today's format.

mlagents' own `upgrade_config` crashes in 1.1, and the lessons that it writes are refused.
"""

from typing import Any

import yaml

from mla_toolkit.config.schema import resolve, shipped_schema, variants

OLD_SECTIONS = ("curriculum", "parameter_randomization")

_RENAMED = {"trainer": "trainer_type", "pretraining": "behavioral_cloning"}
_MEMORY_KEYS = ("sequence_length", "memory_size")
_CURIOSITY_KEYS = {"curiosity_strength": "strength", "curiosity_enc_size": "encoding_size"}
_CRITERIA_KEYS = ("min_lesson_length", "signal_smoothing")

Section = dict[Any, Any]


def upgraded_text(config: Section, flat: bool) -> str:
    """`flat` is for the format without `behaviors:`. What has no place today is named on top."""
    dropped: list[str] = []
    rest = {key: value for key, value in config.items() if key in OLD_SECTIONS or not flat}
    if flat:
        rest = _flat_behaviors({k: v for k, v in config.items() if k not in rest}, dropped) | rest
    parameters = _pop_old_sections(rest, None)
    for name, trainer in _section(rest.get("behaviors")).items():
        parameters |= _pop_old_sections(_section(trainer), name)
    if parameters:
        rest["environment_parameters"] = parameters | _section(rest.get("environment_parameters"))
    names = ", ".join(ascii(key)[1:-1] for key in dict.fromkeys(dropped))
    return (f"# Left out, as these trainers have no use for them: {names}\n" if names else "") + (
        as_yaml(rest)
    )


def as_yaml(data: Any) -> str:
    return yaml.safe_dump(data, sort_keys=False)


def converted_parameters(key: str, old: Any, behavior: str | None) -> Section:
    """The `environment_parameters` for one of OLD_SECTIONS; none where it has another form."""
    old = _section(old)
    if key == "parameter_randomization":
        return {name: _sampler(each) for name, each in old.items() if name != "resampling-interval"}
    curricula = {behavior: old} if behavior and "thresholds" in old else old
    return {
        name: lessons
        for waited_for, curriculum in curricula.items()
        for name, lessons in _lessons(waited_for, _section(curriculum)).items()
    }


def _section(value: Any) -> Section:
    return value if isinstance(value, dict) else {}


def _pop_old_sections(section: Section, behavior: str | None) -> Section:
    parameters: Section = {}
    for key in OLD_SECTIONS:
        if converted := converted_parameters(key, section.get(key), behavior):
            parameters = converted | parameters
            del section[key]
    return parameters


def _sampler(old: Any) -> Any:
    if not isinstance(old, dict) or "sampler_parameters" in old:
        return old
    limits = {key: _number(value) for key, value in old.items()}
    kind = limits.pop("sampler-type", None) or limits.pop("sampler_type", "uniform")
    return {"sampler_type": str(kind).replace("_", ""), "sampler_parameters": limits}


def _lessons(behavior: Any, old: Section) -> Section:
    thresholds = old.get("thresholds")
    if not isinstance(thresholds, list):
        return {}

    def lesson(index: int, value: Any, last: bool) -> Section:
        written = {"name": f"Lesson{index}", "value": _number(value)}
        if last:
            return written
        criteria = {"behavior": behavior, "measure": old.get("measure", "reward")}
        criteria["threshold"] = _number(thresholds[index])
        criteria |= {key: old[key] for key in _CRITERIA_KEYS if key in old}
        return written | {"completion_criteria": criteria}

    parameters = {}
    for name, values in _section(old.get("parameters")).items():
        if isinstance(values, list) and (used := values[: len(thresholds) + 1]):
            lessons = [lesson(i, value, i == len(used) - 1) for i, value in enumerate(used)]
            parameters[name] = {"curriculum": lessons}
    return parameters


def _number(value: Any) -> Any:
    """YAML reads 1e6 as text, which today's mlagents refuses in most places."""
    try:
        number = float(value) if isinstance(value, str) else value
    except ValueError:
        return value
    return int(number) if number is not value and number.is_integer() else number


def _flat_behaviors(config: Section, dropped: list[str]) -> Section:
    default = _section(config.get("default"))
    named = {k: v for k, v in config.items() if k != "default" and isinstance(v, dict)}
    dropped += [str(key) for key in config if key not in named and key != "default"]
    if not named:
        return {"default_settings": _trainer(default, dropped)}
    return {"behaviors": {name: _trainer(default | own, dropped) for name, own in named.items()}}


def _trainer(flat: Section, dropped: list[str]) -> Section:
    schema = shipped_schema()
    own = schema["definitions"]["TrainerSettings"]
    old = {_RENAMED.get(key, key): _number(value) for key, value in flat.items()}
    kind = old.pop("trainer_type", "ppo")
    tuned = next((each for _, choice, _, each in variants(own) if choice == kind), {})
    new: Section = {"trainer_type": kind}
    for name, declared in (
        ("hyperparameters", tuned),
        ("network_settings", own["properties"]["network_settings"]),
    ):
        keys = [key for key in old if key in resolve(declared, schema).get("properties", ())]
        new[name] = _section(old.pop(name, None)) | {key: old.pop(key) for key in keys}
    memory = {key: old.pop(key) for key in _MEMORY_KEYS if key in old}
    if old.pop("use_recurrent", False):
        new["network_settings"]["memory"] = memory
    if signals := _flat_rewards(old):
        old.setdefault("reward_signals", signals)
    kept = {*own["properties"], *OLD_SECTIONS}
    dropped += [str(key) for key in old if key not in kept]
    return new | {key: _copied(value) for key, value in old.items() if key in kept}


def _flat_rewards(old: Section) -> Section:
    """Before reward signals, gamma and curiosity stood among the other keys."""
    curiosity = {new: old.pop(key) for key, new in _CURIOSITY_KEYS.items() if key in old}
    extrinsic = {"gamma": old.pop("gamma")} if "gamma" in old else {}
    if old.pop("use_curiosity", False):
        return {"extrinsic": extrinsic, "curiosity": curiosity}
    return {"extrinsic": extrinsic} if extrinsic else {}


def _copied(value: Any) -> Any:
    """A section that behaviors shared would be written as an anchor."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return _number(value)
