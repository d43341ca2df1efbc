from functools import cache
from pathlib import Path

import pytest

from tests.support.released import RELEASES, Release, python, user


@pytest.fixture(scope="session")
def install_release(tmp_path_factory):
    @cache
    def install(commit):
        folder = tmp_path_factory.mktemp("release")
        release = Release(commit, folder)
        where = "import ci_evals; print(ci_evals.__file__)"
        then = python(user(folder / "then", release.environment), "-c", where)
        now = python(user(folder / "now", {}), "-c", where)
        assert Path(then.strip()).is_relative_to(release.installed)
        assert not Path(now.strip()).is_relative_to(release.installed)
        return release

    return install


@pytest.fixture(scope="module", params=RELEASES, ids=lambda commit: commit[:7])
def release(request, install_release):
    return install_release(request.param)
