"""Install checks, on environments that are only metadata."""

import sys
import venv
from pathlib import Path

import pytest

from mla_toolkit.config.installation import Installation, read_installation
from mla_toolkit.config.trainer_config import load_config
from mla_toolkit.dependencies import installed_version
from mla_toolkit.errors import ToolkitError
from mla_toolkit.rules import install
from mla_toolkit.rules.checks import check_install, check_installation
from tests.validate.support import errors, kart, write

WORKING = {
    "mlagents": "1.1.0",
    "mlagents_envs": "1.1.0",
    "torch": "2.8.0",
    "numpy": "1.23.5",
    "protobuf": "3.20.3",
    "grpcio": "1.48.2",
    "onnx": "1.15.0",
    "setuptools": "80.10.2",
}
OLD = {"mlagents": "0.30.0", "mlagents_envs": "0.30.0"}


def write_metadata(site, changes):
    folders = {}
    for name, version in (WORKING | changes).items():
        if version:
            folder = folders[name.replace("_", "-")] = Path(site, f"{name}-{version}.dist-info")
            folder.mkdir(exist_ok=True)
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n", "utf-8")
    return folders


def judge(config=None, python=(3, 10, 12), platform="linux-x86_64", **changes):
    installed = Installation("py", python, platform, write_metadata(".", changes))
    return check_installation(config and load_config(write(config)), installed).findings


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"python": (3, 10, 18)},
        {"python": (3, 11, 9), "grpcio": "1.86.1"},
        {"setuptools": "81.0.0", "onnx": "1.22.0"},
        {"torch": "2.16.0+cpu", "mla_toolkit": "0.1.0"},
        {"mlagents": "1.2.0.dev0", "mlagents_envs": "1.2.0.dev0", "numpy": "1.26.4"},
    ],
)
def test_a_broken_pin_alone_is_no_finding(changes):
    assert judge(**changes) == ()


@pytest.mark.parametrize(
    ("changes", "command"),
    [
        ({"numpy": "1.24.0"}, 'py -m pip install "numpy==1.23.5"'),
        ({"protobuf": "4.21.0"}, "protobuf==3.20.3"),
        ({"setuptools": "82.0.0"}, "setuptools<81"),
        ({"setuptools": None}, "setuptools<81"),
        ({"torch": "2.9.0"}, "torch<2.9"),
        ({"torch": "2.9.0", "mla_toolkit": "0.1.0", **OLD}, "torch<2.9"),
        ({"torch": None}, '"torch"'),
        ({"grpcio": None}, '"grpcio"'),
        ({"onnx": "1.23.2"}, "onnx==1.15.0"),
        ({"onnx": None}, "onnx==1.15.0"),
        ({"mlagents_envs": "0.28.0"}, "mlagents-envs==1.1.0"),
        ({"python": (3, 12, 3), "numpy": "2.1.0"}, "python=3.10.12"),
    ],
)
def test_a_breaking_version_gets_the_command_that_mends_it(changes, command):
    (error,) = errors(judge(**changes))
    assert command in error.help


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"mlagents": None, "numpy": "2.0"}, ["info mlagents-not-installed"]),
        (OLD, ["info mlagents-version"]),
        ({"platform": "darwin-arm64"}, ["warning package-breaks-mlagents"]),
        ({"config": kart(trainer="hardened_sac")}, ["error trainer-not-installed"]),
        ({"config": kart(trainer="hardened_sac"), "mla_toolkit": "0.1"}, []),
        ({"config": kart(rest="torch_settings: {device: cuda}")}, []),
        (
            {"config": kart(rest="torch_settings: {device: cuda}"), "platform": "win32-AMD64"},
            ["error device-unavailable"],
        ),
    ],
)
def test_rule(arguments, expected):
    assert [f"{f.severity.value} {f.rule}" for f in judge(**arguments)] == expected


@pytest.mark.parametrize(
    ("driver", "torch", "count"), [("smi", "2.8", 1), ("smi", "2.8+cpu", 0), (None, "2.8", 0)]
)
def test_threading_is_a_risk_where_cuda_would_be_picked(monkeypatch, driver, torch, count):
    monkeypatch.setattr(install.shutil, "which", lambda name: driver)
    found = judge(kart("threaded: true"), torch=torch)
    assert [finding.rule for finding in found] == ["threaded-on-cuda"] * count


def test_this_environment_is_read_as_importlib_reads_it_and_is_sound():
    installed = read_installation()
    for name in ("mlagents-envs", "torch", "pyyaml", "mla-toolkit", "absent"):
        assert installed.version_text(name) == installed_version(name)
    assert errors(check_install(None).findings) == []


def test_another_environment_is_checked_by_its_folder():
    venv.create("other", symlinks=sys.platform != "win32")
    write_metadata(next(Path("other").rglob("site-packages")), {"numpy": "2.2.0"})
    (error,) = check_install(None, "other").findings
    assert "numpy 2.2.0" in error.message
    assert "other" in error.help


@pytest.mark.parametrize("path", ["absent", ".", "config.yaml"])
def test_what_is_no_python_is_refused(path):
    write("")
    with pytest.raises(ToolkitError, match="--python"):
        read_installation(path)
