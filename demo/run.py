"""Plays one pull request in a scratch repository, with the commands that the workflow runs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SCRATCH = Path(tempfile.mkdtemp(prefix="ci-evals-demo-"))
PROJECT = SCRATCH / "tally"
ENVIRONMENT = {
    # Whatever CI this runs in, the scratch repository is no part of it.
    **{name: value for name, value in os.environ.items() if not name.startswith("GIT")},
    "GIT_CONFIG_GLOBAL": os.devnull,
    "CI_EVALS_CACHE": str(SCRATCH / "cache"),
}


def heading(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


def git(*arguments: str) -> None:
    identity = ("-c", "user.name=Demo", "-c", "user.email=demo@example.com")
    subprocess.run(["git", *identity, *arguments], cwd=PROJECT, env=ENVIRONMENT, check=True)


def ci_evals(*arguments: str, expect: int = 0) -> None:
    print(f"$ ci-evals {shlex.join(arguments)}", flush=True)
    command = [sys.executable, "-m", "ci_evals", *arguments]
    done = subprocess.run(command, cwd=PROJECT, env=ENVIRONMENT, capture_output=True, text=True)
    print(done.stdout, flush=True)
    if done.returncode != expect:
        sys.exit(f"{done.stderr}That exited with {done.returncode}, not {expect}.")


def workflow(name: str, *flags: str, expect: int) -> None:
    plan, bundles = f"../{name}/plan.json", f"../{name}/bundles"
    ci_evals("plan", *flags, "--output", plan)
    for shard in json.loads((PROJECT / plan).read_text())["shards"]:
        ci_evals("run", "--plan", plan, "--shard", shard["id"], "--output", bundles)
    ci_evals("merge", bundles, "--plan", plan, "--summary", f"../{name}/comment.md", expect=expect)


def main() -> None:
    heading("On main: a small CLI, its docs, and three evals")
    shutil.copytree(Path(__file__).with_name("project"), PROJECT)
    git("init", "--quiet")
    git("symbolic-ref", "HEAD", "refs/heads/main")
    workflow("main", expect=0)
    git("add", "--all")
    git("commit", "--quiet", "--message", "Baseline")

    heading("A pull request edits docs/largest.md, and names an option that doesn't exist")
    git("checkout", "--quiet", "-b", "tidy-docs")
    page = PROJECT / "docs/largest.md"
    page.write_text(page.read_text().replace("--max", "--largest"))
    git("commit", "--quiet", "--all", "--message", "Tidy the docs")
    workflow("pr", "--base", "main", expect=1)
    ci_evals("report", "--output", "../report")

    heading("The comment on the pull request")
    print((SCRATCH / "pr/comment.md").read_text())
    print(f"The report: {SCRATCH / 'report/index.html'}\n")
    print(
        "The agent here is a script that copies the docs' example, not a model, so this cost\n"
        f"nothing. For a real model, go to {PROJECT}, set ANTHROPIC_API_KEY,\n"
        'set sandbox = "auto" in ci-evals.toml, and in experiments/docs-reader.toml replace\n'
        "`agent` and `command` with:\n\n"
        '  agent = "claude-code"\n  models = ["anthropic/claude-sonnet-5-5"]\n\n'
        f"Then: {Path(sys.executable).with_name('ci-evals')} run"
    )


if __name__ == "__main__":
    main()
