"""Package versions that are known to break mlagents, and devices that it cannot use."""

import os
import shutil
from collections.abc import Iterator

from mla_toolkit.config.installation import Installation
from mla_toolkit.config.trainer_config import Config
from mla_toolkit.dependencies import SUPPORTED_MLAGENTS
from mla_toolkit.findings import Finding, Rule, Severity

MLAGENTS_ABSENT = Rule(
    "mlagents-not-installed",
    Severity.INFO,
    "mlagents is not installed in the Python that was checked.",
    "Configs, spec files and projects are checked all the same. Use `--python` to check the"
    " environment that you train in.",
)
MLAGENTS_OLD = Rule(
    "mlagents-version",
    Severity.INFO,
    "The installed mlagents is older than 1.1.",
    "Configs are checked against 1.1, which has a few more settings. Keep the older version if"
    " your Unity project uses package 2.x.",
)
PYTHON_VERSION = Rule(
    "python-version",
    Severity.ERROR,
    "mlagents cannot run on this Python.",
    "mlagents 1.1 needs numpy below 1.24, which does not exist for Python 3.12 and later. It runs"
    " on 3.10 and 3.11, although it declares only 3.10.1 to 3.10.12.",
)
BROKEN_PACKAGE = Rule(
    "package-breaks-mlagents",
    Severity.ERROR,
    "A package is missing, or has a version that is known to break mlagents.",
    "Declared pins alone are not reported. Known to break: numpy from 1.24, protobuf from 4,"
    " setuptools from 82, onnx from 1.23 with the old protobuf, an mlagents-envs older than"
    " mlagents, and torch from 2.9 unless mla-toolkit is installed beside mlagents 1.1. pip's"
    " build of grpcio below 1.49 often fails on Apple silicon, which is a warning.",
)
TRAINER_NOT_INSTALLED = Rule(
    "trainer-not-installed",
    Severity.ERROR,
    "`hardened_sac` is not available in the Python that was checked.",
    "It is a plugin, which needs mla-toolkit and mlagents 1.1 in the same environment.",
)
DEVICE_UNAVAILABLE = Rule(
    "device-unavailable",
    Severity.ERROR,
    "The config asks for CUDA, and the installed torch has none.",
    "The torch that pip installs on Windows and macOS runs on the CPU only.",
)
THREADED_ON_CUDA = Rule(
    "threaded-on-cuda",
    Severity.ERROR,
    "`threaded: true` crashes on a CUDA device.",
    "mlagents 1.1 selects the GPU for its main thread only, so the trainer's thread dies with"
    " `Expected all tensors to be on the same device`. This is a warning where no device is set and"
    " this machine seems to have an NVIDIA GPU, which mlagents would pick.",
)

_LAST_KNOWN = (1, 1, 0)  # later releases may mend what breaks this one
_NEEDED = {"torch": "torch", "setuptools": "setuptools<81", "grpcio": "grpcio"}
_NEEDED |= {"numpy": "numpy==1.23.5", "protobuf": "protobuf==3.20.3"}


def check_packages(installed: Installation) -> Iterator[Finding]:
    mlagents = installed.version("mlagents")
    where = installed.executable or "this Python"
    if mlagents is None:
        yield MLAGENTS_ABSENT.finding(
            f"mlagents is not installed in {where}, so no install was checked.",
            "Name the Python that you train with by --python PATH.",
        )
        return
    name = f"mlagents {installed.version_text('mlagents')}"
    if mlagents < SUPPORTED_MLAGENTS:
        yield MLAGENTS_OLD.finding(
            f"{where} has {name}; configs are checked against 1.1.",
            "It may refuse settings that were added since.",
        )
    if installed.python >= (3, 12) and mlagents <= _LAST_KNOWN:
        yield PYTHON_VERSION.finding(
            f"{name} cannot start on Python {'.'.join(map(str, installed.python))}: it needs a"
            " numpy that does not exist for Python 3.12 and later.",
            "Run: conda create -n mlagents python=3.10.12, and install mlagents there.",
        )
        return
    for message, requirement in _breakages(installed, name):
        yield BROKEN_PACKAGE.finding(message, f"Run: {_pip(installed, requirement)}")
    yield from _grpcio(installed)


def _pip(installed: Installation, requirement: str) -> str:
    python = installed.executable or "python"
    python = f'"{python}"' if " " in python else python
    by_uv = installed.installer("mlagents") == "uv"  # its environments have no pip
    command = f"uv pip install --python {python}" if by_uv else f"{python} -m pip install"
    return f'{command} "{requirement}"'


def _breakages(installed: Installation, name: str) -> Iterator[tuple[str, str]]:
    """Each fault, with the requirement that mends it."""

    def at_least(package: str, *version: int) -> bool:
        return (installed.version(package) or ()) >= version

    def have(package: str) -> str:
        return f"{package} {installed.version_text(package)}"

    mlagents, envs = installed.version("mlagents") or (), installed.version("mlagents-envs")
    needed = _NEEDED | ({"onnx": "onnx==1.15.0"} if at_least("torch", 2) else {})
    for package, requirement in needed.items():
        if installed.version(package) is None:
            yield f"{package} is not installed, and {name} crashes without it.", requirement
    if envs is None or envs[:2] < mlagents[:2]:
        found = have("mlagents-envs") if envs else "no mlagents-envs"
        matching = f"mlagents-envs=={installed.version_text('mlagents')}"
        yield f"{name} is installed with {found}, and needs its own version of that.", matching
    if at_least("setuptools", 82):
        crash = "No module named 'pkg_resources'"
        yield f'With {have("setuptools")}, {name} cannot start: "{crash}".', _NEEDED["setuptools"]
    if at_least("onnx", 1, 23) and not at_least("protobuf", 4):
        crash = "cannot import name 'runtime_version'"
        yield f'With {have("onnx")}, exporting a model crashes: "{crash}".', "onnx==1.15.0"
    if at_least("torch", 2, 9) and not _has_plugin(installed) and mlagents <= _LAST_KNOWN:
        crash = "it needs onnxscript, which conflicts with mlagents' other packages"
        yield f"With {have('torch')}, {name} dies at its first checkpoint: {crash}.", "torch<2.9"
    if mlagents > _LAST_KNOWN:
        return
    if at_least("numpy", 1, 24):
        crash = "module 'numpy' has no attribute 'float'"
        yield f'With {have("numpy")}, {name} cannot start: "{crash}".', _NEEDED["numpy"]
    in_python = os.environ.get("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION") == "python"
    if at_least("protobuf", 4) and not in_python:
        crash = "Descriptors cannot be created directly"
        yield f'With {have("protobuf")}, {name} cannot start: "{crash}".', _NEEDED["protobuf"]


def _grpcio(installed: Installation) -> Iterator[Finding]:
    old = (installed.version("grpcio") or (1, 49)) < (1, 49)
    if old and installed.platform == "darwin-arm64" and installed.installer("grpcio") != "conda":
        yield BROKEN_PACKAGE.finding(
            f"pip's build of grpcio {installed.version_text('grpcio')} often fails to load on Apple"
            " silicon: \"symbol not found in flat namespace '_CFRelease'\".",
            "If it does, run: conda install grpcio",
            severity=Severity.WARNING,
        )


def _has_plugin(installed: Installation) -> bool:
    supported = (installed.version("mlagents") or ()) >= SUPPORTED_MLAGENTS
    return supported and "mla-toolkit" in installed.folders


def check_config_against_install(config: Config, installed: Installation) -> Iterator[Finding]:
    if installed.version("mlagents") is None:
        return
    hardened = [t for t in config.trainers if t["trainer_type"] == "hardened_sac"]
    if hardened and not _has_plugin(installed):
        yield TRAINER_NOT_INSTALLED.finding(
            f"{installed.executable or 'This Python'} cannot run hardened_sac, so mlagents refuses"
            " the config.",
            "Install mla-toolkit beside mlagents 1.1, or use trainer_type: sac.",
            hardened[0].at("trainer_type"),
        )
    device = config.root["torch_settings.device"]
    if device and device.startswith("cuda") and _is_cpu_build(installed):
        yield DEVICE_UNAVAILABLE.finding(
            f"The device is {device}, but torch {installed.version_text('torch')} is built without"
            " CUDA, so the run crashes as it starts.",
            "Use the device cpu, or install a CUDA build of torch as pytorch.org describes.",
            config.root.at("torch_settings.device"),
        )
    elif device is None and not _is_cpu_build(installed) and shutil.which("nvidia-smi"):
        yield from check_threading(config, "cuda", Severity.WARNING)


def _is_cpu_build(installed: Installation) -> bool:
    version = installed.version_text("torch") or ""
    by_pip = installed.installer("torch") != "conda" and "+" not in version
    return version.endswith("+cpu") or (by_pip and not installed.platform.startswith("linux"))


def check_threading(config: Config, device: str | None, severity: Severity) -> Iterator[Finding]:
    if not (device and device.startswith("cuda")) or config.launch.by_mla_learn:
        return
    for trainer in config.trainers:
        if trainer["threaded"]:
            yield THREADED_ON_CUDA.finding(
                f'With threaded: true on {device}, mlagents 1.1 crashes with "Expected all tensors'
                ' to be on the same device".',
                "Set threaded: false, or train with --torch-device cpu.",
                trainer.at("threaded"),
                behavior=trainer.behavior,
                severity=severity,
            )
