import re

import pytest
import yaml

from mla_toolkit.mock.catalog import built_in_mocks
from mla_toolkit.mock.environment import open_mock
from tests.conftest import ROOT


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", ["mock.md", "sources.md"])
def test_the_examples_run(page):
    (spec,), (script,) = blocks(page, "yaml"), blocks(page, "python")
    with open_mock(yaml.safe_load(spec)) as environment:
        environment.reset()
        assert environment.behavior_specs
    names = {}
    exec(script, names)
    assert names["environment"].behavior_specs


def test_every_built_in_is_documented():
    text = (ROOT / "docs" / "mock.md").read_text(encoding="utf-8")
    assert [name for name in built_in_mocks() if f"`{name}`" not in text] == []
