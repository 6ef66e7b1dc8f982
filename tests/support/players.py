"""Mocks as other processes, and stock mlagents-learn to train on them."""

import contextlib
import shutil
import subprocess
import sys
import sysconfig

import yaml

MLA_MOCK = shutil.which("mla-mock", path=sysconfig.get_path("scripts"))


def spec_of(name="Agent", package_version=None, **keys):
    """The contents of a spec file with one behavior, which has a small vector unless told."""
    behavior = {"observations": [{"name": "Vector", "shape": [4]}], **keys}
    return {"package_version": package_version, "behaviors": {name: behavior}}


def write_spec(path, name="Agent", package_version=None, **keys):
    path.write_text(yaml.safe_dump(spec_of(name, package_version, **keys)), encoding="utf-8")
    return path


@contextlib.contextmanager
def mock_process(source, port):
    """Press Play: the mock waits for a trainer on `port`, and is ended with the block."""
    command = [MLA_MOCK, str(source), "--port", str(port), "--timeout-wait", "300"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def run_stock(config, mock, folder, port, *flags, timeout=600):
    """Run mlagents-learn on the mock over gRPC, with results in `folder`/results/run.

    `config` is a path or the contents of one. All that was printed is in `.stdout`.
    """
    if isinstance(config, dict):
        path = folder / "stock-config.yaml"
        path.write_text(yaml.safe_dump(config), encoding="utf-8")
        config = path
    command = [sys.executable, "-m", "mlagents.trainers.learn", config, "--run-id", "run"]
    command += ["--results-dir", folder / "results", "--seed", 0, "--base-port", port, *flags]
    command += ["--env", MLA_MOCK, "--env-args", mock]
    return subprocess.run(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
    )
