"""ci-evals, started by one of git's hooks."""

import sys

from tests.support.project import Repo


def test_a_plan_in_a_pre_commit_hook_leaves_the_commit_alone(repo, tmp_path):
    upstream = Repo(tmp_path / "upstream", repo.env)
    upstream.git("init", "-q", "-b", "main")
    upstream.eval("theirs").commit()
    sync = f'[sync.up]\nrepo = "{upstream.root}"\nref = "main"\npath = "evals"\n'
    repo.write({"ci-evals.toml": sync, ".gitignore": "/evals/\n", "notes.md": "old"})
    repo.experiment().cli("sync")
    repo.commit()
    repo.git("clean", "-qfdx")
    # With an empty cache, the hook has to fetch the synced evals.
    repo.env["CI_EVALS_CACHE"] = str(tmp_path / "empty")
    hook = f"#!/bin/sh\nexec {sys.executable} -m ci_evals plan >../planned\n"
    repo.write({".git/hooks/pre-commit": hook, "notes.md": "new"})
    (repo.root / ".git/hooks/pre-commit").chmod(0o755)
    repo.git("commit", "-qam", "Edit the notes")
    assert "up/theirs" in repo.read("../planned")
    assert repo.git("show", "--name-only", "--format=") == "notes.md"
