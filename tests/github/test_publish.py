import json

import pytest

from tests.support.http import Recorder
from tests.support.project import Repo


def published(github, branch="main"):
    rows = json.loads(github.git("show", f"{branch}:agent-results.json"))["results"]["a"]
    return {row["evalPath"]: row["result"]["success"] for row in rows}


def hook(github, script):
    path = github.remote / "hooks/pre-receive"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("branch", ["main", "eval-results"])
def test_two_merges_that_race_both_land(project, github, run, site, branch):
    publish = {"revalidate_url": site.url} | ({"branch": branch} if branch != "main" else {})
    project.settings(publish=publish).commit()
    project.git("push", "-q", "origin", "main")
    first = run(github.on_main()).plan().trials()
    project.eval("second").commit()
    project.git("push", "-q", "origin", "main")
    second = run(github.on_main()).plan("--eval", "second").trials()
    # Each push waits until both have been built on the same tip.
    hook(
        github, 'touch "pushing-$$"; until [ "$(ls pushing-* | wc -l)" -ge 2 ]; do sleep 0.05; done'
    )
    racing = [each.checkout().start(*each.merge_arguments()) for each in (first, second)]
    said = [each.communicate(timeout=120) for each in racing]
    assert [each.returncode for each in racing] == [0, 0], said
    assert published(github, branch) == {"hello": True, "second": True}
    assert run(github.on_main()).all().shards == []


def test_a_refused_push_calls_no_site_and_its_trials_are_not_paid_for_again(
    project, github, run, site, model
):
    hook(github, "echo GH006: Protected branch; exit 1")
    said = run(github.on_main()).plan().trials().merge(code=3).stderr
    assert ("GH006" in said, 'branch = "eval-results"' in said, site.requests) == (True, True, [])
    hook(github, "true")
    project.commit()
    project.git("push", "-q", "origin", "main")
    run(github.on_main()).all()
    assert (published(github), len(model.calls), len(site.requests)) == ({"hello": True}, 2, 1)


def test_deleting_an_eval_refreshes_the_export_with_no_shard(project, github, run):
    project.eval("doomed").commit()
    project.git("push", "-q", "origin", "main")
    run(github.on_main()).all()
    project.git("pull", "-q", "origin", "main")
    project.git("rm", "-rq", "evals/doomed")
    project.commit()
    project.git("push", "-q", "origin", "main")
    assert run(github.on_main()).all().shards == []
    assert published(github) == {"hello": True}


def test_only_the_store_and_the_export_are_committed(project, github, site):
    project.write({"staged.txt": "x", ".gitignore": "*.gz\n"}).git("add", "staged.txt")
    project.cli("run")
    project.cli("merge", "--publish", env={"REVALIDATE_TOKEN": "shared-secret"})
    changed = github.git("diff", "--name-only", "main^", "main").split()
    assert {path.partition("/")[0] for path in changed} == {"agent-results.json", "results"}
    assert any(path.endswith("patch.tar.gz") for path in changed)
    assert project.git("status", "--short").splitlines() == ["A  staged.txt", "?? .gitignore"]
    (request,) = site.requests
    assert (request["method"], request["body"]) == ("POST", b"")
    assert request["headers"]["authorization"] == "Bearer shared-secret"


def test_a_pull_request_cannot_publish(project, run, pull):
    assert "after the merge" in run(pull()).checkout().cli("merge", "--publish", code=2).stderr


@pytest.mark.parametrize("status", [200, 307, 500])
def test_a_failed_revalidate_is_retried_and_can_be_repeated_alone(project, site, status):
    env = {"REVALIDATE_TOKEN": "shared-secret"}
    with Recorder() as elsewhere:
        site.replies = [(status, {"revalidated": False}, {"location": elsewhere.url})] * 3 + [
            (204,)
        ]
        assert "`ci-evals revalidate`" in project.cli("merge", "--publish", code=3, env=env).stderr
        assert (len(site.requests), elsewhere.requests) == (3, [])
    project.cli("revalidate", env=env)
    assert "REVALIDATE_TOKEN" in project.cli("revalidate", code=2).stderr


def test_an_unmerged_branch_cannot_replace_the_board(project):
    project.settings(publish={"branch": "eval-results"}).git("checkout", "-q", "-b", "idea")
    assert "Check out `main`" in project.cli("merge", "--publish", code=2).stderr


def test_published_results_are_found_under_another_remotes_name(project, github, tmp_path):
    project.settings(publish={"branch": "eval-results"}).write({".gitignore": "/results/"}).commit()
    project.git("push", "-q", "origin", "main")
    project.cli("run")
    project.cli("merge", "--publish")
    project.git(
        "clone", "-q", "-o", "upstream", "-b", "main", str(github.remote), tmp_path / "fork"
    )
    assert Repo(tmp_path / "fork", project.env).actions() == {"a/hello": ("reuse", 0)}


def test_a_web_page_is_no_answer_to_revalidating(project, site):
    site.replies = [(200, b"<!doctype html>Sign in", {"content-type": "text/html"})] * 3
    said = project.cli("revalidate", code=3, env={"REVALIDATE_TOKEN": "shared-secret"}).stderr
    assert "a web page" in said
