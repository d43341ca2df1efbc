"""The documented Python API. tests/cli/test_manual.py runs the manual's example."""

import json
import subprocess
import sys

SCRIPT = """
from ci_evals import api
from ci_evals.errors import CiEvalsError

project = api.load(evals="hello")
api.run(project, "../plan.json", shard="a-1", output="../bundle")
print(api.merge(project, "../bundle", plan="../plan.json").markdown)
try:
    api.load("nowhere")
except CiEvalsError as error:
    print(error.exit_code, error)
"""


def test_it_takes_paths_and_single_values_as_the_command_line_does(repo):
    repo.eval().experiment().cli("plan", "--output", "../plan.json")
    command = [sys.executable, "-c", SCRIPT]
    said = subprocess.check_output(command, cwd=repo.root, env=repo.env, text=True)
    assert "1 of 1 trial passed" in said
    assert "2 nowhere doesn't exist" in said


def call(repo, script):
    command = [sys.executable, "-c", f"from ci_evals import api\n{script}"]
    return subprocess.check_output(command, cwd=repo.root, env=repo.env, text=True)


def test_a_selection_never_shortens_the_board(repo, tmp_path):
    repo.eval("a").eval("b").experiment().cli("run")
    repo.git("init", "-q", "--bare", "-b", "main", str(tmp_path / "origin"))
    repo.git("remote", "add", "origin", str(tmp_path / "origin"))
    repo.write({".gitignore": "/results/\n/agent-results.json\n"}).commit()
    repo.git("push", "-q", "origin", "main")

    def evals_in(text):
        return [row["evalPath"] for row in json.loads(text)["results"]["a"]]

    call(repo, "api.export(api.load(evals='a'))")
    assert evals_in(repo.read("agent-results.json")) == ["a", "b"]
    said = call(repo, "print(api.merge(api.load(evals='a'), publish=True).markdown)")
    assert evals_in(repo.git("show", "origin/main:agent-results.json")) == ["a", "b"]
    assert "1 of 1 trial passed" in said


def test_a_plan_file_is_run_under_its_own_selection(repo):
    repo.eval(files={"solution/out.txt": "hello\n"}).experiment(command="false")
    repo.cli("plan", "--fixture", "--output", "../plan.json")
    assert call(repo, "print(api.run(api.load(), '../plan.json').incomplete)") == "False\n"
    assert repo.cells("--fixture")["a--fixture/hello"]["passed"] == 1
