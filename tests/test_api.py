"""The documented Python API. tests/cli/test_manual.py runs the manual's example."""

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
