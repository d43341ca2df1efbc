import json

import pytest

from tests.support.model_server import running
from tests.support.project import SOLVE


def exported(repo):
    repo.cli("export")
    return json.loads(repo.read("agent-results.json"))


def test_a_row_has_the_boards_keys_and_units(repo, model):
    model.script = running(SOLVE)
    repo.eval().experiment(agent="shell", models=["openai/gpt-5.5"], effort="high", tier=2)
    trial, document = repo.trial(), exported(repo)
    (entry,), (row,) = document["metadata"]["experiments"], document["results"]["a"]
    assert (entry["modelName"], entry["agentHarness"], entry["tier"]) == (
        "gpt-5.5 (high)",
        "Shell",
        2,
    )
    assert row["result"]["duration"] == pytest.approx(entry["avgDuration"] * 1000)
    assert row["costUsd"] == entry["avgCostUsd"] == trial["cost_usd"]
    assert (entry["avgInputTokens"], entry["passAt1"], row["result"]["success"]) == (2460, 1, True)
    assert document["metadata"]["exportedAt"] == row["result"]["timestamp"]


def test_it_is_a_function_of_the_repository_and_marks_what_is_stale_or_missing(repo):
    repo.eval("kept").eval("edited").eval("deleted").experiment().cli("run")
    assert exported(repo) == exported(repo)
    repo.cli("export", "--check")
    repo.eval("edited", files={"new.txt": "x"}).eval("new").commit()
    repo.git("rm", "-rq", "evals/deleted")
    repo.cli("export", "--check", code=1)
    rows = exported(repo)["results"]["a"]
    assert [
        (r["evalPath"], r.get("stale"), r.get("notAvailable"), r["result"]["success"]) for r in rows
    ] == [
        ("edited", True, None, True),
        ("kept", None, None, True),
        ("new", None, True, False),
    ]


def test_a_pair_is_exported_under_its_base_and_rounded_as_javascript_does(repo):
    for number in range(8):
        repo.eval(f"e{number}", files={"n": str(number)})
    repo.experiment("base", command=f'[ "$(cat n)" != 7 ] || {SOLVE}')
    repo.experiment("docs", command=f'[ "$(cat n)" -gt 4 ] || {SOLVE}', baseline="base").cli("run")
    document = exported(repo)
    (entry,) = document["metadata"]["experiments"]
    assert entry["docsImpact"] == {
        "baseSuccessRate": 13,
        "docsSuccessRate": 63,
        "delta": 50,
        "newlyPassed": ["e0", "e1", "e2", "e3", "e4"],
        "newlyFailed": ["e7"],
    }
    first = document["results"]["base"][0]
    assert (first["result"]["success"], first["baseResult"]["success"]) == (True, False)


def test_imported_history_is_exported_until_a_real_run_replaces_it(repo):
    def summary(batch, experiment, passed, **more):
        content = {"totalRuns": 3, "passedRuns": passed, "meanDuration": 12.5, **more}
        path = f"results/{experiment}/2026-0{batch}-01T10-20-30.400Z/group/hello/summary.json"
        return {path: json.dumps(content)}

    repo.eval("group/hello").experiment(runs=2).write(summary(1, "a", 0) | summary(2, "a", 1))
    repo.write(summary(3, "a", 3, smoke=True) | summary(1, "old", 2))
    repo.write({"experiments/old.ts": "export default { agent: 'vercel-ai-gateway/codex' }"})
    assert "ci-evals import ." in repo.cli("plan").stderr
    repo.cli("import", ".")
    repo.commit()
    repo.cli("import", ".")
    assert repo.git("status", "--short") == ""
    document = exported(repo)
    (row,) = document["results"]["a"]
    assert (row["imported"], row["result"]["passedRuns"], row["result"]["duration"]) == (
        True,
        1,
        12500,
    )
    assert row["result"]["timestamp"] == "2026-02-01T10:20:30.400Z"
    assert document["metadata"]["experiments"][1]["agentHarness"] == "Codex"
    assert repo.actions() == {"a/group/hello": ("run", 2)}
    repo.cli("run")
    assert ["imported" in rows[0] for rows in exported(repo)["results"].values()] == [False, True]
