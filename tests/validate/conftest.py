import contextlib
import os

import pytest

from tests.support.players import spec_of
from tests.validate.schema_paths import only_paths_of_the_schema  # noqa: F401
from tests.validate.support import stock_trains, tiny


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Paths in a config count from the working folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A results folder with the run `old`, which mlagents trained."""
    folder, before = tmp_path_factory.mktemp("trained"), os.getcwd()
    with contextlib.ExitStack() as stack:
        stack.callback(os.chdir, before)
        os.chdir(folder)
        spec = spec_of(continuous=2, agents=1)
        assert stock_trains(tiny(), spec, "--run-id", "old", export=True) is None
    return folder / "results"
