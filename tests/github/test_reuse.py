"""Results are paid for once, and only trusted runs' results are taken."""

import json
import zipfile

import pytest

from ci_evals.config.event import DEPENDABOT
from tests.support.github_server import FORK

EDIT = {"evals/hello/PROMPT.md": "Edited."}


def test_a_cancelled_runs_trials_are_reused_after_a_force_push(project, github, run, pull, model):
    project.write(EDIT).experiment("b", agent="shell", models=["openai/gpt-4o"])
    run(pull()).plan().trials("a-1")
    github.runs[0]["conclusion"] = "cancelled"
    project.git("reset", "--soft", "HEAD^")
    project.write({"other.txt": "x"})
    assert run(pull()).all().shards == ["b-1"]
    assert run(github.squash(1)).all().shards == []
    assert len(model.calls) == 4


@pytest.mark.parametrize("method", ["merge", "rebase"])
def test_main_takes_the_trials_however_the_pull_request_lands(
    project, github, run, pull, model, method
):
    project.write({"other.txt": "x"}).commit()
    project.write(EDIT)
    run(pull()).all()
    assert run(github.land(1, method)).all().shards == []
    assert (len(model.calls), "attempt.json" in github.git("ls-tree", "-r", "main")) == (2, True)


def test_main_runs_only_what_changed_meanwhile_and_a_dropped_run_loses_nothing(
    project, github, run, pull, model
):
    project.write(EDIT)
    run(pull("one")).all()
    github.squash(1)
    project.git("reset", "--hard", "HEAD^")
    project.eval("second")
    pull("two")
    last = run(github.squash(2)).all()
    assert [(c["eval"], c["action"]) for c in last.planned["cells"]] == [
        ("hello", "reuse"),
        ("second", "run"),
    ]
    assert len(model.calls) == 4


def test_main_waits_for_a_run_that_is_still_going(project, github, run, pull, model):
    project.write(EDIT)
    going = run(pull()).plan()
    github.runs[0]["status"] = "in_progress"

    def finish_later(method, path):
        if path == "/actions/runs" and github.requests.count(("GET", path)) == 4:
            github.runs[0]["status"] = "completed"
            going.trials()

    github.interfere = finish_later
    github.requests.clear()
    assert run(github.squash(1)).all().shards == []
    assert len(model.calls) == 2


def test_an_api_outage_is_an_error_and_a_rate_limit_is_waited_out(project, github, run, pull):
    project.write(EDIT)
    run(pull()).all()
    after = run(github.squash(1))
    github.interfere = lambda method, path: (502, {"message": "Bad gateway"})
    failed = after.checkout().cli("plan", "--adopt", "--output", after.plan_file, code=3)
    assert ("answered 502" in failed.stderr, after.plan_file.exists()) == (True, False)
    limits = [
        (403, {}, {"retry-after": "0"}),
        (429, {}, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1"}),
    ]
    github.interfere = lambda method, path: limits.pop() if limits else None
    assert after.plan().shards == []


@pytest.mark.parametrize(
    "provenance",
    [
        {"head_repository": FORK},
        {"actor": {"login": DEPENDABOT}},
        {"path": ".github/workflows/other.yml"},
    ],
)
def test_only_this_workflows_own_runs_are_adopted(project, github, run, pull, provenance):
    project.write(EDIT)
    run(pull()).all()
    github.runs[0] |= provenance
    assert run(github.squash(1)).plan().shards == ["a-1"]


def test_an_artifact_that_leads_out_of_its_folder_is_not_adopted(
    project, github, run, pull, tmp_path
):
    project.write(EDIT)
    with zipfile.ZipFile(run(pull()).artifacts / "ci-evals-bundle-1-a-1", "w") as archive:
        archive.writestr(f"../../../../..{tmp_path}/escaped", "x")
    after = run(github.squash(1))
    assert (
        "leads out" in after.checkout().cli("plan", "--adopt", "--output", after.plan_file).stderr
    )
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("who", ["fork", "dependabot"])
def test_an_untrusted_pull_request_gets_a_plan_and_runs_after_merge(
    project, github, run, pull, model, who
):
    project.write(EDIT)
    actor = {
        "GITHUB_ACTOR": DEPENDABOT if who == "dependabot" else "stranger",
        "OPENAI_API_KEY": "",
    }
    untrusted = run(pull(fork=who == "fork") | actor).all()
    assert (untrusted.shards, github.requests, model.calls) == ([], [], [])
    assert all(said in untrusted.summary.read_text() for said in ("run after merge", "`hello`"))
    assert run(github.squash(1)).all().shards == ["a-1"]


def test_a_plan_over_the_budget_waits_for_approval(project, github, run, pull, model):
    project.write(EDIT).settings(budget={"run_usd": 1.0, "trial_usd": 2.0})
    assert run(pull()).all(code=3).shards == []
    assert all(
        said in github.comments[0]["body"] for said in ("estimated $2.00", "`evals:approved`")
    )
    assert model.calls == []
    run(pull(labels=["evals:approved"])).all()

    # The new eval is priced like the variant's other one.
    project.eval("unapproved").settings(budget={"run_usd": 0.001, "trial_usd": 2.0})
    pull()
    assert "start the workflow by hand" in run(github.squash(1)).plan().merge(code=3).stdout
    rows = json.loads(github.git("show", "main:agent-results.json"))["results"]["a"]
    assert [row["result"]["success"] for row in rows] == [True, False]
    assert run(github.on_main("workflow_dispatch")).all().shards == ["a-1"]


@pytest.mark.parametrize("checked_out", ["the test merge", "the head"])
def test_a_shallow_clone_finds_its_base_though_main_has_moved(
    project, github, run, pull, checked_out
):
    project.write(EDIT).commit()
    project.git("checkout", "-q", "HEAD^")
    project.eval("added-on-main").commit()
    project.git("push", "-q", "origin", "HEAD:main")
    project.git("checkout", "-q", "main")
    event = pull()
    if checked_out == "the head":
        event["GITHUB_SHA"] = project.git("rev-parse", "HEAD")
    assert [cell["eval"] for cell in run(event, depth=1).plan().planned["cells"]] == ["hello"]


def test_a_merge_queue_reuses_its_pull_requests_trials(project, github, run, pull):
    base = project.git("rev-parse", "HEAD")
    project.write(EDIT)
    run(pull()).all()
    ref = f"refs/heads/gh-readonly-queue/main/pr-1-{base}"
    github.git("update-ref", ref, "refs/pull/1/merge")
    queued = run(
        github.on_main("merge_group", {"merge_group": {"base_sha": base, "head_ref": ref}}, ref)
    ).all()
    assert (queued.planned["base"], queued.shards) == (base, [])
