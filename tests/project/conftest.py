import pytest

from tests.project.builder import Game


@pytest.fixture
def game(tmp_path):
    return Game(tmp_path / "My Game")
