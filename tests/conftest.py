import os
import subprocess
import sys

import pytest
from hypothesis import settings

from tests.support import tools, warm
from tests.support.model_server import ModelServer
from tests.support.project import ROOT, Repo, clean_environment
from tests.support.tools import lightest_sandbox, need

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# A test that uses one of these, even through another fixture, runs commands or installs packages.
SLOW_FIXTURES = {"cache", "isolated", "kind", "repo", "wheels"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")


def pytest_configure(config):
    tools.quick = config.getoption("quick")


@pytest.fixture(scope="session", autouse=True)
def _warm_server():
    if not tools.quick:
        warm.start_server()


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Shared by all tests and workers, so that each tool is installed once."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    return os.environ.get("CI_EVALS_TEST_CACHE") or shared / "cache"


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """ci-evals and all that installing it needs, from source too."""
    need("registries")
    folder = tmp_path_factory.mktemp("wheels")
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", folder]
    subprocess.run([*pip, "-c", ROOT / "requirements-dev.txt", ROOT, "hatchling"], check=True)
    return folder


@pytest.fixture
def repo(tmp_path, cache):
    (tmp_path / "home").mkdir()
    repo = Repo(tmp_path / "repo", clean_environment(tmp_path / "home", cache))
    repo.git("init", "-q", "-b", "main")
    return repo.settings(sandbox=lightest_sandbox())


@pytest.fixture(params=["docker", "bubblewrap", "host"])
def kind(request):
    need(request.param)
    return request.param


@pytest.fixture(params=["docker", "bubblewrap"])
def isolated(request, repo):
    need(request.param)
    return repo.settings(sandbox=request.param)


@pytest.fixture
def model(repo):
    with ModelServer() as server:
        repo.env |= server.environment
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Marks the slow tests before `-m` selects any, and orders those that are left."""
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
    if tools.quick:
        slow = [each for each in items if each.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [each for each in items if not each.get_closest_marker("slow")]
    yield
    start_the_longest_first(items)


def start_the_longest_first(items):
    """The longest start first, one on each half of the list, which is how workers divide it."""
    for name, place in (
        ("test_the_shipped_workflow", 0),
        ("validate[nextjs]", len(items) // 2 + 1),
    ):
        for item in [each for each in items if name in each.name]:
            items.remove(item)
            items.insert(place, item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI_EVALS_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped: {report.longrepr[2]}"
    return report
