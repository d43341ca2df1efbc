"""Pull requests, from plan to comment, on a model server that others wrote.

The model copies the worked examples in Modelfile, so this tests the APIs, metering and replay, and
no ability.
"""

import json

import pytest

from tests.support.github_server import GitHub
from tests.support.jobs import Run

# For each path: the provider's name, and its table. `shell` speaks Responses only to `openai`.
APIS = {
    "/v1/chat/completions": ("local", 'api = "openai"\nbase_url = "{}/v1"\n'),
    "/v1/responses": ("openai", 'base_url = "{}/v1"\n'),
    "/v1/messages": ("local", 'api = "anthropic"\nbase_url = "{}"\n'),
}
# It passes only if the model made the folder that the guide now names.
EVAL = """
files = { docs = "docs" }
checks = [{ run = "test -d $(cut -d' ' -f3 docs/guide.md)" }]
"""


@pytest.fixture
def github(repo, tmp_path):
    with GitHub(tmp_path / "github", repo.env) as server:
        repo.git("remote", "add", "origin", str(server.remote))
        yield server


def write_project(repo, provider, table):
    repo.env["OPENAI_API_KEY"] = "dummy-key"
    repo.settings(publish={"branch": "eval-results"})
    repo.experiment(
        agent="shell",
        models=[f"{provider}/smol"],
        temperature=0,
        max_tokens=48,
        max_turns=5,
        pricing={"input": 1, "output": 1},
    )
    files = {
        "ci-evals.toml": f"{repo.read('ci-evals.toml')}[providers.{provider}]\n{table}",
        "evals/follow/PROMPT.md": "Run: cat docs/guide.md\n",
        "evals/follow/eval.toml": EVAL,
        "docs/guide.md": "Run: mkdir red\n",
        "docs/unread.md": "Nobody reads this.\n",
    }
    repo.write(files).commit()
    repo.git("push", "-q", "origin", "main")


def open_pull(repo, github, branch, files):
    repo.git("checkout", "-q", "-b", branch, "main")
    repo.write(files).commit()
    repo.git("push", "-q", "origin", branch)
    return github.open_pull(branch)


def only_trial(run):
    """The trial that counts at the run's commit, once its bundles are merged."""
    job = run.checkout()
    job.cli("merge", *run.artifacts.glob("ci-evals-bundle-*"), "--plan", run.plan_file)
    ((trial,),) = (cell["trials"] for cell in job.cells().values())
    assert trial["status"] == "passed", job.cli("show", "--trial", trial["id"]).stdout
    return json.loads(job.cli("show", "--trial", trial["id"], "--json").stdout)


@pytest.mark.parametrize("path", APIS, ids=["chat", "responses", "messages"])
def test_a_read_edit_forks_and_an_unread_one_needs_no_server(ollama, repo, github, path):
    provider, table = APIS[path]
    write_project(repo, provider, table.format(ollama.url))
    first = only_trial(Run(repo, github, github.on_main()).all())
    assert ollama.requests() == [("200", path)] * 3
    assert min(first["usage"]["input"], first["usage"]["output"]) > 0
    assert first["spent_usd"] == first["cost_usd"] > 0

    event = open_pull(repo, github, "read", {"docs/guide.md": "Run: mkdir blue\n"})
    forked = only_trial(Run(repo, github, event).all())
    assert ollama.requests() == [("200", path)] * 5
    assert (forked["fork"]["step"], forked["fork"]["command"]) == (1, "cat docs/guide.md")
    assert "+Run: mkdir blue" in forked["fork"]["diff"]
    assert 0 < forked["spent_usd"] < forked["cost_usd"]
    (comment,) = (each["body"] for each in github.comments)
    assert "Replayed 1 of 3 turns" in comment
    assert "1 of 1 replayed trial noticed a change" in comment
    assert "No trial saw a change" not in comment

    ollama.stop()
    assert not ollama.is_reachable()
    event = open_pull(repo, github, "unread", {"docs/unread.md": "Still nobody reads this.\n"})
    replayed = only_trial(Run(repo, github, event).all())
    assert (replayed["fork"], replayed["replayed_turns"], replayed["spent_usd"]) == (None, 3, 0)
    assert (replayed["usage"], replayed["cost_usd"]) == (first["usage"], first["cost_usd"])
    _, comment = (each["body"] for each in github.comments)
    assert "Replayed 3 of 3 turns" in comment
    assert "No trial saw a change in `docs/unread.md`" in comment

    # Merging publishes the trial that the pull request paid for, still with no server.
    assert only_trial(Run(repo, github, github.squash(1)).all())["id"] == forked["id"]
    board = json.loads(github.git("show", "eval-results:agent-results.json"))
    assert [row["evalPath"] for row in board["results"]["a"]] == ["follow"]
