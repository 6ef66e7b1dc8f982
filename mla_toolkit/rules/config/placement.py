"""Where a key that stands in the wrong section should go, in the file as it is."""

from mla_toolkit.config.document import Node
from mla_toolkit.config.schema import ANY_NAME, kind_of, resolve, sections_with, variants
from mla_toolkit.config.settings import Setting
from mla_toolkit.config.trainer_config import Config
from mla_toolkit.rules.config.wording import listed

SchemaPath = tuple[str, ...]

_BEHAVIOR = ("behaviors", ANY_NAME)


def where_it_belongs(config: Config, section: Setting, key: str, node: Node) -> str:
    """Advice for `node`, taken as the value of `key`. Empty if no section has that key."""
    found = [each for each in sections_with(key, config.schema) if _has_effect((*each[0], key))]
    if not found:
        return ""
    here = _schema_path(section)
    targets = {path: _section_at(config, section, path) for path, _ in found}

    def remoteness(path: SchemaPath) -> tuple[bool, int, bool]:
        return targets[path] is None, _distance(here, path), "hyperparameters" not in path

    path = here if here in targets else min(targets, key=remoteness)
    target = targets[path]
    if target is None:
        return _to_absent_section(config, section, path)
    if key not in target.schema.get("properties", (key,)):
        kinds = [choice for each, choice in found if choice and each == path]
        return _of_another_kind(config, target, key, kinds, move=path != here)
    if written := target.node.get(key):
        return already_set(key, written, node)
    return f"Move it {_direction(path)}."


def already_set(key: str, written: Node, stray: Node) -> str:
    line = written.key_place.line
    if line is None:
        return f"Remove it: {written.key_place} sets {key} already."
    if repr(written.data) == repr(stray.data):
        return f"Remove it: line {line} sets the same {key} already."
    if isinstance(stray.value, dict):
        return f"Move what it holds into the {key} on line {line}, and remove it."
    return f"Remove it, and put the value that you want on line {line}, which sets {key} already."


def fitting_trainers(config: Config, keys: set[str]) -> list[str]:
    """The trainer types that take all of these hyperparameters."""
    return [
        choice
        for _, choice, _, schema in variants(config.schema["definitions"]["TrainerSettings"])
        if keys <= resolve(schema, config.schema)["properties"].keys()
    ]


def written_keys(section: Setting | None) -> set[str]:
    return set(map(str, section.node.value)) if section and section.children else set()


def _has_effect(path: SchemaPath) -> bool:
    """The schema has networks and memories under reward signals that mlagents never builds."""
    unused_network = {"extrinsic", "network_settings"} <= set(path)
    return not unused_network and not {"reward_signals", "memory"} <= set(path)


def _schema_path(setting: Setting) -> SchemaPath:
    parent = setting.parent
    if parent is None:
        return ()
    if setting.path == ("default_settings",):
        return _BEHAVIOR
    if kind_of(parent.schema) == "array":
        return _schema_path(parent)
    named = parent.parent is not None and "properties" not in parent.schema
    return (*_schema_path(parent), ANY_NAME if named else setting.key)


def _nearest_above(
    config: Config, section: Setting, path: SchemaPath
) -> tuple[Setting, SchemaPath]:
    """The closest section that is on the way to `path`, and the rest of the way from it."""
    while section.parent and _schema_path(section) != path[: len(_schema_path(section))]:
        section = section.parent
    rest = path[len(_schema_path(section)) :]
    if ANY_NAME in rest and path[:2] == _BEHAVIOR and len(config.trainers) == 1:
        return config.trainers[0], path[2:]
    return section, rest


def _section_at(config: Config, section: Setting, path: SchemaPath) -> Setting | None:
    """None for a feature that is off, and where a name or a lesson would have to be chosen."""
    target, rest = _nearest_above(config, section, path)
    for step in rest:
        if step not in target.children or kind_of(target.children[step].schema) != "object":
            return None
        target = target.children[step]
    return target


def _distance(first: SchemaPath, second: SchemaPath) -> int:
    """Steps up and down the tree, where going down into a sibling section is the likelier fix."""
    pairs = enumerate(zip(first, second, strict=False))
    shared = next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
    return 2 * (len(first) - shared) + len(second) - shared


def _direction(path: SchemaPath) -> str:
    if not path:
        return "to the top level, with no indentation"
    if path == _BEHAVIOR:
        return "directly under the behavior's name, level with trainer_type"
    if path[-1] == ANY_NAME:
        return "directly under the parameter's name"
    if path[-1] == "curriculum":
        return "directly under the lesson, level with its name"
    inner = path[path.index("curriculum") + 1 :] if "curriculum" in path else path
    return f"under {' > '.join(inner[2:] if ANY_NAME in inner else inner)}"


def _to_absent_section(config: Config, section: Setting, path: SchemaPath) -> str:
    _, rest = _nearest_above(config, section, path)
    if path[:2] == _BEHAVIOR and ANY_NAME in rest:
        return f"Move it into the behavior that it is for, {_direction(path)}."
    if path[0] == "environment_parameters":
        return f"It is a setting of {_part_of_a_parameter(path)}. Remove it."
    feature = next(step for step in reversed(path) if step != "network_settings")
    if feature in ("gail", "behavioral_cloning"):
        return f"It is a setting of {feature}, which needs a demo and is not in use. Remove it."
    return f"Remove it. Or, to turn {feature} on, move it {_direction(path)}."


def _part_of_a_parameter(path: SchemaPath) -> str:
    parts = {
        "sampler_parameters": "a sampler",
        "value": "a sampler",
        "completion_criteria": "a lesson's completion_criteria",
        "curriculum": "a lesson",
    }
    return parts.get(path[-1], "an environment parameter")


def _of_another_kind(
    config: Config, target: Setting, key: str, kinds: list[str], move: bool
) -> str:
    selector = "trainer_type" if target.key == "hyperparameters" else "sampler_type"
    fix = f"It belongs to {selector} {listed(dict.fromkeys(kinds), 'or')}. Remove it"
    if selector == "trainer_type" and not move and config.defaults is None:
        fitting = fitting_trainers(config, {key, *written_keys(target)})
        fix += f", or set `trainer_type: {fitting[0]}`" if fitting else ""
    return f"{fix}."
