"""An agent and a sandbox that were written against a release still run trials.

The release runs each first, which shows that the plug-in is one that it took.
"""

import json
import os

import pytest

from tests.support.model_server import ModelServer, Reply, running
from tests.support.project import CHECK, ROOT, SOLVE
from tests.support.released import install_plug_in, python, since_format, user
from tests.support.tools import lightest_sandbox

pytestmark = [since_format(2), pytest.mark.slow]

AGENT = (ROOT / "tests/data/plug-ins/asker.py").read_text()
BACKEND = (ROOT / "tests/data/plug-ins/folders.py").read_text()
# The same traits, with each field in its released place.
POSITIONAL = """
from asker import Traits, read, run, tool

TRAITS = Traits(
    "Asker", "required", ("chat",), ("max_turns",), None, ".asker/skills", False, (), "{}.", False
)
"""
FIELDS = """
import json, asker, placed
names = "title model wires options efforts skills own_service mcp_prefix slash_skills".split()
print(json.dumps([[getattr(each.TRAITS, name) for name in names] for each in (asker, placed)]))
"""
# Asks the model from inside the sandbox, which `sandboxed=False` has never prevented.
ASK = """python3 - <<'END'
import json, os, urllib.request as web
body = json.dumps({"model": "gpt-4.1", "messages": [{"role": "user", "content": "Inside."}]})
key = {"authorization": "Bearer " + os.environ["API_KEY"], "content-type": "application/json"}
web.urlopen(web.Request(os.environ["API_URL"] + "/chat/completions", body.encode(), key)).read()
END"""
SKILL = {"skills/greeter/SKILL.md": "---\nname: greeter\ndescription: Greets.\n---\nSay hello.\n"}


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=["released", "present"])
def project(request, release, model, tmp_path):
    site = tmp_path / "site"
    install_plug_in(site, "ci_evals.agents", "asker", AGENT)
    install_plug_in(site, "ci_evals.agents", "placed", POSITIONAL)
    install_plug_in(site, "ci_evals.sandboxes", "folders", BACKEND, "FolderBackend")
    path = [site, release.installed] if request.param == "released" else [site]
    project = user(tmp_path, model.environment | {"PYTHONPATH": os.pathsep.join(map(str, path))})
    project.git("init", "-q", "-b", "main")
    return project


def test_an_agent_runs_with_its_traits_given_by_keyword_or_by_place(project, model):
    by_keyword, by_place = json.loads(python(project, "-c", FIELDS))
    assert by_place == by_keyword
    model.script = lambda call: Reply(f'{ASK}\n{SOLVE}; ls "$SKILLS"')
    project.settings(sandbox=lightest_sandbox()).write(SKILL)
    project.eval(config=f'{CHECK}[[checks]]\nanswer = "^greeter$"\n')
    for agent in ("asker", "placed"):
        project.experiment(agent, agent=agent, models=["openai/gpt-4.1"], skills=["skills/*"])
    project.cli("run")
    assert [cell["passed"] for cell in project.cells().values()] == [1, 1]
    assert [call.last_words for call in model.calls].count("Inside.") == 2
    found = [(each["agent_version"], each["turns"]) for each in project.attempts()]
    assert found == [("1.2.3", 2)] * 2


def test_a_sandbox_runs_grades_and_replays_trials(project, model):
    work = f'test "$SANDBOX" = folders && cat built.txt && {SOLVE}'
    model.script = lambda call: (
        running(work)(call) if call.offers("bash_tool") else Reply(f"{ASK}\n{work}")
    )
    config = f'setup = ["echo $SANDBOX > built.txt"]\n{CHECK}'
    config += '[[checks]]\nrun = "cat built.txt; echo $SANDBOX"\nstdout = "folders\\nfolders\\n"\n'
    project.settings(sandbox="folders").write(SKILL)
    project.eval(config=config, files={"unread.md": "Nobody reads this.\n"})
    project.experiment("asker", agent="asker", models=["openai/gpt-4.1"], skills=["skills/*"])
    project.experiment("shell", agent="shell", models=["openai/gpt-4.1"])
    project.cli("preflight")
    assert project.cli("debug", "hello", "--", "cat", "built.txt").stdout == "folders\n"
    model.calls.clear()
    project.cli("run")
    assert [cell["passed"] for cell in project.cells().values()] == [1, 1]
    assert len(model.calls) == 4

    project.write({"evals/hello/unread.md": "Still nobody does.\n"}).cli("run")
    assert [cell["passed"] for cell in project.cells().values()] == [1, 1]
    assert len(model.calls) == 4
    assert [each["sandbox"] for each in project.attempts()] == ["folders"] * 4

    layers = project.root.parent / "cache/folders"
    assert list(layers.iterdir())
    project.cli("prune", "--keep-gb", "0")
    assert list(layers.iterdir()) == []


def test_a_sandbox_decides_for_itself_whether_it_can_run_a_harbor_task(project):
    task = {
        "task.toml": '[environment]\ndocker_image = "python:3.12-slim"\n',
        "instruction.md": "Do nothing.\n",
        "tests/test.sh": "echo 1 > /logs/verifier/reward.txt\n",
    }
    project.write({f"evals/task/{name}": text for name, text in task.items()})
    project.settings(sandbox="folders", retries={"trials": 0}).experiment(agent="noop")
    assert "Folders were asked for a task's own container" in project.trial(code=3)["reason"]
