"""What a release recorded still replays, so an upgrade doesn't make users pay again."""

import pytest

from tests.support.model_server import MODELS, running
from tests.support.project import CHECK, SOLVE, Repo
from tests.support.released import python, since_format
from tests.support.tools import need

pytestmark = since_format(2)

PROJECT = {
    "docs/read.md": "It takes 5 s.\n",
    "docs/unread.md": "Nobody reads this.\n",
    "skills/greeter/SKILL.md": "---\nname: greeter\ndescription: Greets.\n---\nSay hello.\n",
}
# A search and a command that fails, since the harness has a hand in how both look to the model.
COMMANDS = ("ls -l docs; git log; find docs; cat missing", "cat docs/read.md", SOLVE)
SHELL_MODELS = {
    "chat": "own/qwen3",
    "responses": "openai/gpt-4.1",
    "messages": "anthropic/claude-sonnet-4-6",
    "gemini": "google/gemini-2.5-pro",
}


@pytest.fixture
def old(release, repo, model):
    """The repository, as the release sees it."""
    model.script, model.thinks = running(*COMMANDS), True
    repo.eval(config=f'{CHECK}[files]\ndocs = "docs"').write(PROJECT)
    return Repo(repo.root, repo.env | release.environment)


def run_all(repo):
    """The one trial of each cell."""
    repo.cli("run")
    return {name: trial for name, cell in repo.cells().items() for trial in cell["trials"]}


def assert_replays_and_forks(recorded, repo, model):
    assert {each["status"] for each in recorded.values()} == {"passed"}
    model.calls.clear()
    # The page keeps its size, which `ls -l` shows.
    repo.write({"docs/unread.md": "No one opens this.\n"})
    assert [each["replayable"] for each in repo.plan()["cells"]] == [1] * len(recorded)
    replayed = run_all(repo)
    assert {name: each["fork"] for name, each in replayed.items()} == dict.fromkeys(recorded)
    assert model.calls == []
    for name, then in recorded.items():
        now = replayed[name]
        assert now["id"] != then["id"]
        assert (now["status"], now["replayed_turns"], now["spent_usd"]) == ("passed", 4, 0)
        assert (now["usage"], now["cost_usd"]) == (then["usage"], then["cost_usd"])

    for trial in run_all(repo.write({"docs/read.md": "It takes 3 s.\n"})).values():
        assert (trial["status"], trial["fork"]["step"]) == ("passed", 2)
        assert "+It takes 3 s." in trial["fork"]["diff"]
    assert sorted(call.turn for call in model.calls) == sorted([2, 3] * len(recorded))


@pytest.mark.parametrize("wire", SHELL_MODELS)
def test_what_shell_recorded_replays(old, repo, model, wire):
    own = f'api = "openai"\nbase_url = "{model.url}/v1"\napi_key_env = "OPENAI_API_KEY"\n'
    repo.write({"ci-evals.toml": f"{repo.read('ci-evals.toml')}[providers.own]\n{own}"})
    plain = {"agent": "shell", "models": [SHELL_MODELS[wire]], "pricing": {"input": 1, "output": 2}}
    repo.experiment("plain", **plain)
    tuned = {"system_prompt": "Be brief.", "temperature": 0, "max_tokens": 999}
    repo.experiment("tuned", skills=["skills/*"], **tuned, **plain)
    thinker = SHELL_MODELS[wire].replace("gpt-4.1", "gpt-5.5")
    repo.experiment("thinking", effort="low", **plain | {"models": [thinker]})
    recorded = run_all(old)
    assert (len(recorded), {call.wire for call in model.calls}) == (3, {wire})
    assert_replays_and_forks(recorded, repo, model)


def test_what_claude_code_recorded_replays(old, repo, model):
    need("docker", "registries")
    repo.settings(sandbox="docker", retries={"trials": 0})
    # A recording serves only the version of the CLI that made it, and the default one moves.
    version = python(old, "-c", "from ci_evals.agents.claude_code import VERSION; print(VERSION)")
    repo.experiment(
        agent="claude-code",
        agent_version=version.strip(),
        models=[MODELS["claude-code"]],
        skills=["skills/*"],
    )
    recorded = run_all(old)
    assert len(recorded) == 1
    assert_replays_and_forks(recorded, repo, model)
