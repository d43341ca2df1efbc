"""Changing a results branch with plain git, as a person or a release of format 1 would."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.project import Repo

BRANCH = "eval-results"


@contextmanager
def editing(repo, remote):
    """Yields a checkout of the results branch, and then commits and pushes it."""
    clone = Repo(Path(tempfile.mkdtemp(dir=repo.root.parent)), repo.env)
    clone.git("init", "-q", "-b", BRANCH)
    if clone.git("ls-remote", remote, BRANCH):
        clone.git("pull", "-q", remote, BRANCH)
    yield clone
    clone.commit()
    clone.git("push", "-q", remote, BRANCH)


def publish_in_format_1(repo, remote):
    """Moves the repository's results/ to the branch, with a folder for each trial."""
    with editing(repo, remote) as branch:
        shutil.copytree(repo.root / "results", branch.root / "results", dirs_exist_ok=True)
    shutil.rmtree(repo.root / "results")
