"""The shipped JSON Schema of a config, and finding one's way in it."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

SCHEMA_PATH = Path(__file__).with_name("trainer-config.schema.json")
ANY_NAME = "<name>"
_DEFINITIONS = "#/definitions/"


@functools.cache
def shipped_schema() -> Schema:
    return json.loads(SCHEMA_PATH.read_bytes())


def reference(name: str) -> Schema:
    return {"$ref": _DEFINITIONS + name}


def when(selector: str, choice: str, key: str, schema: Schema) -> Schema:
    """Where `selector` is `choice`, the section `key` follows `schema`."""
    return {
        "if": {"properties": {selector: {"const": choice}}, "required": [selector]},
        "then": {"properties": {key: schema}},
    }


def variants(section: Schema) -> Iterator[tuple[str, str, str, Schema]]:
    """The arguments of each `when` in a section."""
    for condition in section.get("allOf", ()):
        ((selector, test),) = condition["if"]["properties"].items()
        ((key, schema),) = condition["then"]["properties"].items()
        yield selector, test["const"], key, schema


def resolve(schema: Schema, root: Schema) -> Schema:
    if "$ref" not in schema:
        return schema
    return root["definitions"][schema["$ref"].removeprefix(_DEFINITIONS)]


def kind_of(schema: Schema) -> str | None:
    """The JSON type that a setting is meant to have; None where anything goes."""
    return schema.get("type", [None])[0]


def sections_with(key: str, root: Schema) -> list[tuple[tuple[str, ...], str | None]]:
    """Each path under which `key` is valid, with the trainer or sampler type that it needs."""
    return [(path, choice) for path, choice, keys in _sections(root, root) if key in keys]


def _sections(
    schema: Schema, root: Schema, path: tuple[str, ...] = (), choice: str | None = None
) -> Iterator[tuple[tuple[str, ...], str | None, Schema]]:
    schema = resolve(schema, root)
    if len(path) > 8:  # a plugin's class may hold itself
        return
    yield path, choice, schema.get("properties", {})
    for key, child in schema.get("properties", {}).items():
        if key != "default_settings":  # it repeats a behavior
            yield from _sections(child, root, (*path, key))
    for _, variant, key, child in variants(schema):
        yield from _sections(child, root, (*path, key), variant)
    if isinstance(named := schema.get("additionalProperties"), dict):
        yield from _sections(named, root, (*path, ANY_NAME))
    for child in (*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())):
        yield from _sections(child, root, path)
