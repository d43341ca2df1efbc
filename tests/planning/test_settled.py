"""What `plan` remembers of a large store is never trusted over the store."""

import json
import shutil
import time

from ci_evals.model.trial import new_id


def copy_trial(source, folder, **edits):
    id = new_id()
    shutil.copytree(source, folder / id)
    record = folder / id / "attempt.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"id": id, **edits}))
    return folder / id


def test_remembered_cells_follow_the_store(repo, tmp_path):
    repo.eval("e0").experiment("a0").cli("run")
    first = repo.stored("attempt.json").parent
    for number in range(40):
        repo.eval(f"e{number}").experiment(f"a{number % 30}", command=f"true {number % 30}")
    trials = {}
    for cell in repo.plan()["cells"]:
        fingerprint = cell["target"]["attempt_fingerprint"]
        folder = repo.root / "results" / cell["variant"] / "no-model" / cell["eval"] / fingerprint
        trials[cell["variant"], cell["eval"]] = copy_trial(first, folder, fingerprint=fingerprint)

    def due(*flags, **options):
        cells = repo.plan(*flags, **options)["cells"]
        return {(c["variant"], c["eval"]): c["action"] for c in cells if c["action"] != "reuse"}

    # Folders that have only just changed aren't remembered.
    time.sleep(2.1)
    assert (len(trials), due()) == (1200, {})
    record = trials["a1", "e1"] / "attempt.json"
    whole = record.read_bytes()
    record.write_text("Not read, while its folder is as it was.")
    assert due() == {}
    empty = {"CI_EVALS_CACHE": str(tmp_path / "empty")}
    assert f"{record} is damaged" in repo.cli("plan", code=2, env=empty).stderr
    record.write_bytes(whole)

    assert len(due("--runs", 2)) == 1200
    next(trials["a2", "e2"].glob("grade-*")).unlink()
    shutil.rmtree(trials["a3", "e3"])
    shutil.rmtree(repo.root / "results/a4/no-model/e4")
    fingerprint = trials["a5", "e5"].parent.name
    elsewhere = repo.root / "results/renamed/no-model/e5" / fingerprint
    forced = copy_trial(trials["a5", "e5"], elsewhere, set={"id": "forced", "generation": 1})
    next(forced.glob("grade-*")).unlink()
    assert due() == {
        ("a2", "e2"): "regrade",
        ("a3", "e3"): "run",
        ("a4", "e4"): "run",
        ("a5", "e5"): "regrade",
    }
