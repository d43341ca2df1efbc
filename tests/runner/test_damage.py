"""Inputs that could stall a run or spoil its scores: slow patterns, deep folders, a
damaged cache.
"""

import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest

from ci_evals.config.settings import Settings
from ci_evals.sandbox.cache import provide_tool
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.protocol import PYTHON_IMAGE, Context, Spec, Tool
from ci_evals.sandbox.registry import open_backend
from tests.support.project import SOLVE
from tests.support.tools import need


@pytest.mark.parametrize("check", ["answer = '{}'", "file = 'out.txt'\nmatches = '{}'"])
def test_a_pattern_that_never_ends_is_stopped_by_the_graders_timeout(repo, check):
    repo.settings(timeouts={"grader": 1}).eval(config="[[checks]]\n" + check.format("^(a|aa)+$"))
    trial = repo.experiment(command=f"echo {'a' * 80}! | tee out.txt").trial()
    assert trial["status"] == "failed"
    assert "The pattern /^(a|aa)+$/ took over 1 s" in trial["reason"]


def test_folders_nested_past_the_limit_fail_the_trial(repo):
    command = f"{SOLVE}; for i in $(seq 1500); do mkdir d; cd d; done"
    trial = repo.eval().experiment(command=command).trial()
    assert (trial["status"], trial["ending"]) == ("failed", "oversized")
    assert "nested more than 100 deep" in trial["reason"]


@pytest.mark.parametrize("lost", ["*", "needed.txt"])
def test_a_layer_that_lost_files_is_built_again(repo, tmp_path, lost):
    repo.env["CI_EVALS_CACHE"] = str(tmp_path / "cache")
    repo.eval(files={"needed.txt": "hello\n"}).experiment(command="cp needed.txt out.txt").cli(
        "run"
    )
    for path in [each for each in (tmp_path / "cache").rglob(lost) if each.is_file()]:
        path.unlink()
    repo.experiment(command="cp needed.txt out.txt", runs=2).cli("run")
    assert repo.cells()["a/hello"]["passed"] == 2


def test_two_runs_with_their_own_caches_install_one_tool_on_one_engine(repo, tmp_path):
    need("docker")
    tool = Tool(f"shared-{uuid.uuid4().hex}", PYTHON_IMAGE, 'sleep 1; echo whole > "$TOOL/file"')

    def use(number):
        folder = tmp_path / f"{number}/runs/{uuid.uuid4().hex}"
        folder.mkdir(parents=True)
        context = Context(Settings(), repo.env, repo.root, folder.parents[1], folder, Event())
        backend = open_backend("docker", context, host_will_do=False)
        provide_tool(context, backend, tool)
        with closing(backend.start(Spec(PYTHON_IMAGE, tools=(tool,)))) as sandbox:
            read = require(sandbox, f"cat {sandbox.tool_path(tool)}/file", "Reading").stdout
        backend.remove_run(folder.name)
        return backend, read

    with ThreadPoolExecutor() as pool:
        (backend, first), (_, second) = pool.map(use, (1, 2))
    assert first == second == b"whole\n"
    backend.discard(tool.name)
    assert tool.name not in subprocess.check_output(["docker", "volume", "ls"], text=True)
