"""A mistyped settings path reads as None, so a rule that had one would never fire."""

import pytest

from mla_toolkit.config.schema import resolve, shipped_schema, variants
from mla_toolkit.config.settings import Setting


def in_some_schema(path):
    """Under any trainer, any sampler and any form that a setting may take."""
    root = shipped_schema()
    schemas = [root]
    for step in path:
        forms = [resolve(form, root) for each in schemas for form in each.get("anyOf", [each])]
        schemas = [child for form in forms for child in _children(form, step)]
    return bool(schemas)


def _children(schema, step):
    if step in schema.get("properties", ()):
        yield schema["properties"][step]
    yield from (varied for _, _, key, varied in variants(schema) if key == step)
    if isinstance(named := schema.get("additionalProperties"), dict):
        yield named
    if "items" in schema and step.isdecimal():
        yield schema["items"]


@pytest.fixture(autouse=True)
def only_paths_of_the_schema(monkeypatch):
    find = Setting.find

    def checked(setting, path):
        found = find(setting, path)
        whole = (*setting.path, *path.split("."))
        assert found or in_some_schema(whole), f"no schema has {'.'.join(whole)}"
        return found

    monkeypatch.setattr(Setting, "find", checked)
