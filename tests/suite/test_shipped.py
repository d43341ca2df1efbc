"""The evals and experiments of this repository."""

import json
import shutil

import pytest

from tests.support.model_server import Reply
from tests.support.project import ROOT, Repo
from tests.support.tools import need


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


@pytest.mark.parametrize("folder", sorted(each.name for each in (ROOT / "evals").iterdir()))
def test_every_eval_passes_validate(project, model, tmp_path, folder):
    need("docker", "registries")

    # The judge's stand-in passes any work at all, and Next.js's repository is a local one.
    def judge(call):
        material = json.loads(call.body["messages"][1]["content"])
        word = "correct" if "answer" in material else "pass" if material["diff"] else "fail"
        return Reply(tool=("verdict", {"verdict": word}))

    model.script = judge
    stand_in = Repo(tmp_path / "next.js", project.env).write({"readme.md": "A stand-in."})
    stand_in.git("init", "-q")
    stand_in.git("tag", "v16.0.1", stand_in.commit())
    project.git(
        "config", "--global", f"url.{stand_in.root}.insteadOf", "https://github.com/vercel/next.js"
    )
    lines = project.cli("validate", "--eval", folder, "--sandbox", "docker").stdout.splitlines()[
        :-1
    ]
    unproven = [line for line in lines if not line.startswith("sound")]
    assert len(unproven) == (30 if folder == "questions" else 0) < len(lines)
    assert all(line.startswith("unproven  questions/nextjs/") for line in unproven)
