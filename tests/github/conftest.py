import pytest

from tests.support.github_server import GitHub
from tests.support.http import Recorder


@pytest.fixture
def github(repo, tmp_path):
    with GitHub(tmp_path / "github", repo.env) as server:
        repo.git("remote", "add", "origin", str(server.remote))
        yield server


@pytest.fixture
def site():
    with Recorder() as server:
        yield server
