"""What a job pays for a results branch, each time in a fresh clone with an empty cache."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from bench import large_suite, peers
from bench.measure import CI_EVALS, Work, in_turn, once, show, write

SETTINGS = {"ci-evals.toml": '[publish]\nbranch = "eval-results"\n', ".gitignore": "/results/\n"}
# A transcript of 250 kB, and its trajectory, each compress to about this.
ATTACHMENT_BYTES = 60_000
MERGES = 200


def git(folder: Path, *arguments: object) -> None:
    once(["git", *arguments], folder)


def with_remote(project: Path) -> Path:
    """Commits a project, and returns the bare repository that it is pushed to."""
    remote = project.with_suffix(".git")
    large_suite.commit(write(project, SETTINGS))
    git(project, "branch", "-M", "main")
    git(project, "init", "-q", "--bare", "-b", "main", remote)
    git(remote, "config", "receive.autogc", "false")
    git(project, "remote", "add", "origin", remote)
    git(project, "push", "-q", "origin", "main")
    return remote


def job(remote: Path, says: str, *arguments: object) -> Work:
    folder = remote.with_suffix(".job")

    def check_out() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        git(remote, "clone", "-q", "--depth=2", remote.as_uri(), folder / "checkout")
        os.sync()

    cache = {"CI_EVALS_CACHE": str(folder / "cache")}
    return Work([CI_EVALS, *arguments], folder / "checkout", says, check_out, cache)


def megabytes(folder: Path) -> float:
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file()) / 1e6


def history(folder: Path) -> None:
    project = write(folder / "small", {"docs/guide.md": "0"})
    for number in range(10):
        own = {"PROMPT.md": f"Task {number}.", "eval.toml": large_suite.SHARING}
        write(project / f"evals/e{number}", own)
    write(project, {"experiments/x.toml": 'agent = "codex"\nmodels = ["openai/m"]\nruns = 4\n'})
    remote, young = with_remote(project), folder / "young.git"
    fill = [sys.executable, Path(__file__).with_name("trials.py"), "merges"]
    once([*fill, 1, ATTACHMENT_BYTES], project)
    shutil.copytree(remote, young)
    once([*fill, MERGES - 1, ATTACHMENT_BYTES], project)
    one, many = in_turn(*(job(each, "10 cells are stored", "plan") for each in (young, remote)))
    fetched = megabytes(remote.with_suffix(".job") / "cache")
    ratio = many.seconds / one.seconds
    show(
        f"plan after 1 merge, then {MERGES}",
        f"{one}; {many}; {ratio:.2f}×, {fetched:.2f} MB fetched",
    )
    git(folder, "clone", "-q", remote.as_uri(), "plain")
    show(
        "a plain clone", f"{megabytes(folder / 'plain/.git'):.1f} MB of {megabytes(remote):.0f} MB"
    )


def large(folder: Path) -> None:
    project = large_suite.our_project(folder / "large", 1000)
    remote = with_remote(project)
    project.with_suffix(".bundle").rename(project / "results")
    once([CI_EVALS, "merge", "--publish"], project)
    status = [peers.agent_eval(), "status", "--json"]
    peer = Work(status, large_suite.their_project(folder / "theirs"), '"totalRun": 0')
    theirs, ours = in_turn(peer, job(remote, "20,000 cells are stored", "plan"), rounds=3)
    show("agent-eval status: 1,000 evals × 20, all stored", theirs)
    show("plan: the same, published", f"{ours}, {theirs.seconds / ours.seconds:.2f}× as fast")

    plan, bundle = folder / "plan.json", folder / "bundle"
    shutil.rmtree(project / "results")
    picked = ["--experiment", "x0", "--limit", "10", "--force", "--output", plan]
    once([CI_EVALS, "plan", *picked], project)
    once([sys.executable, Path(__file__).with_name("trials.py"), "plan", plan, bundle], project)
    tip = once(["git", "rev-parse", "eval-results"], remote).output.strip()
    merging = job(remote, "Published", "merge", bundle, "--plan", plan, "--publish")

    def before() -> None:
        git(remote, "update-ref", "refs/heads/eval-results", tip)
        merging.before()

    (sample,) = in_turn(replace(merging, before=before), rounds=3, warm_up=False)
    show("merge --publish of 40 trials onto that", sample)


def shared_files(folder: Path) -> None:
    works = []
    for count in (2, 100):
        project = folder / f"sharing-{count}"
        write(project, {f"docs/d{each % 200}/f{each}.md": str(each) for each in range(50_000)})
        for number in range(count):
            own = {"PROMPT.md": f"Task {number}.", "eval.toml": large_suite.SHARING, "a.txt": "a"}
            write(project / f"evals/e{number}", own)
        large_suite.commit(write(project, {"experiments/x.toml": 'agent = "noop"\n'}))
        write(project, {"docs/d0/f0.md": "Edited."})
        works.append(Work([CI_EVALS, "plan", "--base", "HEAD"], project, "trials to run"))
    few, many = in_turn(*works, rounds=3)
    ratio = many.seconds / few.seconds
    show("plan --base: 2 evals that share 50,000 files, then 100", f"{few}; {many}; {ratio:.1f}×")


def run(folder: Path) -> None:
    os.environ["CI_EVALS_CACHE"] = str(folder / "cache")
    history(folder)
    large(folder)
    shared_files(folder)
    del os.environ["CI_EVALS_CACHE"]
