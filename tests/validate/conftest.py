import pytest


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Paths in a config count from the working folder."""
    monkeypatch.chdir(tmp_path)
