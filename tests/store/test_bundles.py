import json
import shutil
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_evals.analysis.slots import cell_trials
from ci_evals.model.plan import Target
from ci_evals.model.trial import Attempt, Grade
from ci_evals.model.variant import Limits
from ci_evals.store.bundle import BundleReport, add_bundle
from ci_evals.store.layout import trial_folder
from ci_evals.store.store import Store
from tests.support.tools import lightest_sandbox

PRINT = "a" * 32
TARGET = Target(attempt_fingerprint=PRINT, grade_fingerprint=PRINT, runs=2, limits=Limits(600))


def trial(number, slot=1, status="passed", name="e"):
    time, id = datetime(2026, 1, 1, 0, 0, number, tzinfo=UTC), f"20260101T000000-{number:08x}"
    names = {"experiment": name, "variant": name, "eval": name, "agent": "noop", "sandbox": "host"}
    attempt = Attempt(
        id=id,
        fingerprint=PRINT,
        slot=slot,
        limits=Limits(600),
        started_at=time,
        ending="finished",
        **names,
    )
    return attempt, Grade(id=id, fingerprint=PRINT, status=status, graded_at=time)


@given(
    st.lists(
        st.tuples(st.integers(1, 2), st.sampled_from(["passed", "failed", "error"])),
        min_size=1,
        max_size=5,
    ),
    st.randoms(),
)
def test_merging_is_order_free_and_idempotent_and_the_earliest_score_counts(results, generator):
    with tempfile.TemporaryDirectory() as folder:
        bundles = [Path(folder, str(number)) for number in range(len(results))]
        for number, result in enumerate(results):
            Store(bundles[number]).add_grade(*trial(number, *result))
        trees = []
        for name, order in (
            ("one", bundles),
            ("other", generator.sample(bundles * 2, 2 * len(bundles))),
        ):
            root = Path(folder, name)
            store = Store(root)
            for bundle in order:
                add_bundle(store, bundle, BundleReport())
            trees.append({p.relative_to(root): p.read_bytes() for p in root.rglob("*.json")})
        assert trees[0] == trees[1]
        counted = {
            each.attempt.slot: each.status
            for each in cell_trials(store.histories(PRINT), TARGET).scored
        }
        assert counted == {slot: status for slot, status in reversed(results) if status != "error"}


@pytest.mark.parametrize(
    "name", ["../../x", "/etc", "con", "a:b*?", "dot.", "space ", ".git", "b" * 32, "é" * 400, ""]
)
def test_any_name_gives_a_path_that_stays_inside_and_is_legal_everywhere(name):
    for part in trial_folder(trial(1, name=name)[0]).split("/")[:-2]:
        assert not set(part) & set('/:*?"<>|\\')
        assert not part.startswith(".")
        assert not part.endswith((".", " "))
        assert part not in ("", "con", "b" * 32)
        assert len(part.encode()) < 255


def edit(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: path.write_text("{"), "is damaged"),
        (lambda path: path.write_text("[" * 100_000), "is damaged"),
        (lambda path: path.write_text(" " * (9 << 20)), "larger than"),
        (lambda path: edit(path, id="../../x"), "is damaged"),
        (lambda path: edit(path, format=2), "Upgrade"),
        (lambda path: edit(path, fingerprint="f" * 32), "not in the plan"),
        (lambda path: edit(path, slot=3), "not in the plan"),
        (
            lambda path: (
                path.with_name("patch.diff").unlink(),
                path.with_name("patch.diff").symlink_to("/etc/passwd"),
            ),
            "not a regular file",
        ),
    ],
)
def test_one_unsound_trial_is_refused_and_the_other_is_kept(repo, tmp_path, damage, said):
    plan, bundle = tmp_path / "plan.json", tmp_path / "bundle"
    repo.eval().experiment(runs=2).cli("plan", "--output", plan)
    repo.cli("run", "--plan", plan, "--shard", "a-1", "--output", bundle)
    damage(next(bundle.glob("**/attempt.json")))
    assert said in repo.cli("merge", bundle, "--plan", plan, code=3).stdout
    assert len(repo.attempts()) == 1


def test_a_folder_with_no_trial_in_it_is_named_unless_it_is_empty(repo):
    repo.eval().experiment().write({"zips/bundle.zip": "PK"})
    assert "zips/bundle.zip" in repo.cli("merge", "zips", code=3).stdout
    (repo.root / "zips/bundle.zip").unlink()
    repo.cli("merge", "zips")


def test_format_1_opens_whole_with_the_same_fingerprints(repo):
    released = Path(__file__).parents[1] / "data/format-1"
    shutil.copytree(released / "project", repo.root, dirs_exist_ok=True)

    def holds(now, then):
        """Later versions may add keys."""
        if isinstance(then, dict):
            return all(key in now and holds(now[key], value) for key, value in then.items())
        if isinstance(then, list):
            return len(now) == len(then) and all(map(holds, now, then))
        return now == (pytest.approx(then) if isinstance(then, float) else then)

    plan = json.loads((released / "plan.json").read_text())
    assert holds(
        [cell["target"] for cell in repo.plan()["cells"]],
        [cell["target"] for cell in plan["cells"]],
    )
    repo.cli("plan", "--check")
    assert holds(
        json.loads(repo.cli("show", "--json").stdout),
        json.loads((released / "show.json").read_text()),
    )
    repo.cli("merge", "--plan", released / "plan.json")
    assert holds(
        json.loads(repo.read("agent-results.json")),
        json.loads((released / "agent-results.json").read_text()),
    )
    # A stored patch still applies.
    for grade in repo.root.glob("results/script/*/plain/*/*/grade-*.json"):
        grade.unlink()
    repo.cli("run", "--sandbox", lightest_sandbox())
    assert repo.cells()["script/plain"]["passed"] == 1
