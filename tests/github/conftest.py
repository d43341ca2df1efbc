from functools import partial

import pytest

from tests.support.github_server import GitHub
from tests.support.http import Recorder
from tests.support.jobs import Run
from tests.support.model_server import running
from tests.support.project import SOLVE


@pytest.fixture
def github(repo, tmp_path):
    with GitHub(tmp_path / "github", repo.env) as server:
        repo.git("remote", "add", "origin", str(server.remote))
        yield server


@pytest.fixture
def site():
    with Recorder() as server:
        yield server


@pytest.fixture
def project(repo, github, model, site):
    """On main, with one eval whose trials each call the model twice."""
    model.script = running(SOLVE)
    repo.settings(publish={"revalidate_url": f"{site.url}/revalidate"}).eval()
    repo.experiment(agent="shell", models=["openai/gpt-5.5"]).commit()
    repo.git("push", "-q", "origin", "main")
    return repo


@pytest.fixture
def run(repo, github):
    return partial(Run, repo, github)


@pytest.fixture
def pull(project, github):
    """Pushes the working tree to a branch, and returns its pull request's event."""

    def push(branch="pr", **options):
        project.commit()
        project.git("push", "-q", "--force", "origin", f"HEAD:refs/heads/{branch}")
        return github.open_pull(branch, **options)

    return push
