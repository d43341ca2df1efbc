"""The evals and experiments of this repository."""

import json
import shutil

import pytest

from tests.support.act import EVAL
from tests.support.model_server import Reply
from tests.support.project import ROOT, Repo
from tests.support.tools import lightest_sandbox, need


@pytest.fixture
def project(repo):
    for name in ("evals", "experiments", "guides", "ci_evals"):
        shutil.copytree(ROOT / name, repo.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    return repo.write({"ci-evals.toml": (ROOT / "ci-evals.toml").read_text()})


def test_with_no_key_only_the_reference_solutions_are_planned(project):
    plan = project.plan()
    assert {cell["variant"] for cell in plan["cells"]} == {"reference"}
    assert len(plan["notices"]) == len(list(ROOT.glob("experiments/*.toml"))) - 1
    keys = {
        f"CI_EVALS_HAS_{name}": "true"
        for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "LOCAL_KEY")
    }
    assert not any("price" in each for each in project.plan(env=keys)["notices"])


@pytest.fixture
def validate(project, model, tmp_path):
    """Returns a function that validates evals in a sandbox, and maps each name to its soundness."""

    # The judge's stand-in passes any work at all, and Next.js's repository is a local one.
    def judge(call):
        material = json.loads(call.first_words)
        word = "correct" if "answer" in material else "pass" if material["diff"] else "fail"
        return Reply(tool=("verdict", {"verdict": word}))

    model.script = judge
    stand_in = Repo(tmp_path / "next.js", project.env).write({"readme.md": "A stand-in."})
    stand_in.git("init", "-q")
    stand_in.git("tag", "v16.0.1", stand_in.commit())
    project.git(
        "config", "--global", f"url.{stand_in.root}.insteadOf", "https://github.com/vercel/next.js"
    )

    def run(sandbox, names):
        selectors = (f"--eval={each}" for each in names)
        lines = project.cli("validate", *selectors, "--sandbox", sandbox).stdout.splitlines()[:-1]
        return {line.split()[1]: line.split()[0] for line in lines}

    return run


@pytest.mark.parametrize(
    "folder", sorted({each.name for each in (ROOT / "evals").iterdir()} - {"questions"})
)
def test_every_eval_passes_validate(validate, folder):
    """One is left to the test of the shipped workflow, which validates it in the same way."""
    need("docker", "registries")
    names = [folder]
    if EVAL.startswith(f"{folder}/"):
        names = {f"{folder}/{each.name}" for each in (ROOT / "evals" / folder).iterdir()} - {EVAL}
    found = validate("docker", names)
    # The checks of these look at what an agent ran or called, so no solution can prove them.
    unproven = ("habits/", "tools/port-lookup")
    assert found
    assert found == {name: "unproven" if name.startswith(unproven) else "sound" for name in found}


def test_every_question_passes_validate_and_the_first_of_each_set_does_in_docker(validate):
    """A set's questions share one workspace, so one of them shows that Docker can prepare it."""
    need("docker")
    found = validate(lightest_sandbox(), ["questions"])
    unproven = {name for name in found if name.startswith("questions/nextjs/")}
    assert len(unproven) == 30 < len(found)
    assert found == {name: "unproven" if name in unproven else "sound" for name in found}
    firsts = {name.rpartition("/")[0]: name for name in sorted(found, reverse=True)}.values()
    assert validate("docker", firsts) == {name: found[name] for name in firsts}
