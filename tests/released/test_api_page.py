"""The package exports its public API lazily, and one page lists it."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import mla_toolkit
from tests.conftest import ROOT


def test_the_exports_the_stub_and_the_page_agree():
    stub = Path(mla_toolkit.__file__).with_suffix(".pyi").read_text(encoding="utf-8")
    declared = re.findall(r"from (\S+) import (\w+)", stub)
    assert sorted(name for _, name in declared) == mla_toolkit.__all__
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for module, name in declared:
        assert getattr(mla_toolkit, name) is getattr(import_module(module), name)
        assert re.search(rf"(?m)^\|[^|]*`{name}\b", page), name


def test_checking_through_the_package_loads_nothing_heavy():
    code = """
import sys, mla_toolkit
assert [name for name in sys.modules if name.startswith("mla_toolkit.")] == []
assert not hasattr(mla_toolkit, "lern")
mla_toolkit.validate("configs/racecar_ppo.yaml")
assert not {"torch", "mlagents"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
