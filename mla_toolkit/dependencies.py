"""Whether the heavy parts are installed and usable, and what to do if they are not."""

import re
import sys
from types import ModuleType

from mla_toolkit.errors import ToolkitError

SUPPORTED_MLAGENTS = (1, 1)
_OLD_RUNTIME_ADVICE = (
    "From 1.21 it needs a recent Visual C++ runtime. Install Microsoft's latest Visual C++"
    " Redistributable (x64), or run: pip install onnxruntime==1.20.1"
)


def installed_version(distribution: str) -> str | None:
    from importlib import metadata  # slow to import, and static checks never need it

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def is_supported(version: str) -> bool:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:2]) >= SUPPORTED_MLAGENTS


def require_envs(job: str) -> None:
    """Refuse `job` unless mlagents-envs is there. Live environments and mocks need it."""
    if installed_version("mlagents-envs") is None:
        raise ToolkitError(
            f"{job} needs mlagents-envs, which is not installed.", _how_to_get("mlagents-envs")
        )


def require_trainers(job: str) -> None:
    """Refuse `job` unless mlagents 1.1 and torch are there. Checkpoints and training need them."""
    version = installed_version("mlagents")
    if version is None:
        raise ToolkitError(
            f"{job} needs mlagents, which is not installed.", _how_to_get("mlagents")
        )
    if not is_supported(version):
        raise ToolkitError(
            f"{job} supports mlagents 1.1, and this environment has {version}.",
            "Keep this environment for its Unity project, and install mla-toolkit with mlagents"
            " 1.1.0 in a new one, on Python 3.10.12.",
        )
    if installed_version("torch") is None:
        raise ToolkitError(f"{job} needs torch, which is not installed.", "Run: pip install torch")


def load_onnxruntime() -> ModuleType:
    """Imported on use: it often fails to load on Windows, which must not disturb mlagents-learn."""
    try:
        import onnxruntime
    except ImportError as error:
        if error.name == "onnxruntime" and installed_version("onnxruntime") is None:
            raise ToolkitError(
                "Running or verifying a model needs onnxruntime, which is not installed.",
                "Run: pip install onnxruntime. If it has no release for this Python yet, install"
                " mla-toolkit on Python 3.14 or older.",
            ) from error
        raise ToolkitError(
            f"Running or verifying a model needs onnxruntime, which does not load: {error}",
            _OLD_RUNTIME_ADVICE
            if "DLL load failed" in str(error)
            else "Run: pip install --force-reinstall --no-deps onnxruntime",
        ) from error
    return onnxruntime


def explain_import_error(error: ImportError) -> ToolkitError:
    return ToolkitError(
        f"A package that this job needs does not load: {error}",
        "Run `mla-validate --python PATH` with this environment's folder, which names versions"
        " that are known to break, or reinstall that package.",
    )


def _how_to_get(distribution: str) -> str:
    if (3, 10, 1) <= sys.version_info[:3] <= (3, 10, 12):
        return f"Run: pip install {distribution}==1.1.0"
    return (
        f"pip installs {distribution} 1.1.0 only on Python 3.10.1 to 3.10.12, and this is"
        f" {sys.version.split()[0]}. Install mla-toolkit on Python 3.10.12, or run"
        " `uv sync --python 3.11` in a clone of it."
    )
