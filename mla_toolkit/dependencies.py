"""Whether the heavy parts are installed and usable, and what to do if they are not."""

import re
from types import ModuleType

from mla_toolkit.errors import ToolkitError

SUPPORTED_MLAGENTS = (1, 1)
NEWER_THAN_TESTED = (1, 2)
NEWEST_TESTED_PYTHON = (3, 14)
OLDEST_TORCH = (2, 1, 1)
# Export needs the TorchScript exporter, which torch has deprecated. Raise this once it is tested.
TESTED_TORCH = "torch>=2.1.1,<2.17"
# The extra `sweep`: each distribution's oldest release that will do, and how to ask for it.
FOR_SWEEPS = {"optuna": ((5, 1), "optuna>=5.1,<6"), "psycopg": ((3, 2), "psycopg[binary]>=3.2")}
RUN_SETUP = "Run: mla-setup"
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
    return _release(version) >= SUPPORTED_MLAGENTS


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:2])


def missing_for_sweeps() -> list[str]:
    """The distributions of `FOR_SWEEPS` that are absent or too old."""
    found = {name: _release(installed_version(name) or "") for name in FOR_SWEEPS}
    return [name for name, (oldest, _) in FOR_SWEEPS.items() if found[name] < oldest]


def require_for_sweeps(job: str, name: str) -> None:
    if name in missing_for_sweeps():
        oldest = ".".join(map(str, FOR_SWEEPS[name][0]))
        raise ToolkitError(f"{job} needs {name} {oldest} or later.", RUN_SETUP)


def require_envs(job: str) -> None:
    """Refuse `job` unless mlagents-envs is there. Live environments and mocks need it."""
    if installed_version("mlagents-envs") is None:
        raise ToolkitError(f"{job} needs mlagents-envs, which is not installed.", RUN_SETUP)


def require_trainers(job: str) -> None:
    """Refuse `job` unless mlagents 1.1 and torch are there. Checkpoints and training need them."""
    version = installed_version("mlagents")
    if version is None:
        raise ToolkitError(f"{job} needs mlagents, which is not installed.", RUN_SETUP)
    if not is_supported(version):
        raise ToolkitError(
            f"{job} supports mlagents 1.1, and this environment has {version}.",
            f"If {version} works here, keep it, and install mla-toolkit in a new environment."
            " Then, or to replace one that does not work, run: mla-setup",
        )
    if installed_version("torch") is None:
        raise ToolkitError(f"{job} needs torch, which is not installed.", RUN_SETUP)


def load_onnxruntime() -> ModuleType:
    """Imported on use: it often fails to load on Windows, which must not disturb mlagents-learn."""
    try:
        import onnxruntime
    except ImportError as error:
        if error.name == "onnxruntime" and installed_version("onnxruntime") is None:
            raise ToolkitError(
                "Running or verifying a model needs onnxruntime, which is not installed.",
                RUN_SETUP,
            ) from error
        raise ToolkitError(
            f"Running or verifying a model needs onnxruntime, which does not load: {error}",
            _OLD_RUNTIME_ADVICE
            if "DLL load failed" in str(error)
            else "Run: pip install --force-reinstall --no-deps onnxruntime",
        ) from error
    return onnxruntime


def explain_import_error(error: ImportError) -> ToolkitError:
    return ToolkitError(f"A package that this job needs does not load: {error}", RUN_SETUP)
