"""The workflow's jobs without act: each in a shallow clone of its own, as on a runner."""

import tempfile
from pathlib import Path

from tests.support.github_server import TOKEN
from tests.support.project import Repo


class Run:
    def __init__(self, repo, github, event, depth=2):
        self._repo, self._github, self._depth = repo, github, depth
        self.event = event | {"GITHUB_TOKEN": TOKEN}
        self.artifacts = Path(event["ARTIFACTS"])
        self.plan_file = self.artifacts / "ci-evals-plan-1/plan.json"
        self.summary = self.artifacts.parent / "summary.md"
        self.event["GITHUB_STEP_SUMMARY"] = str(self.summary)

    def checkout(self):
        job = Repo(Path(tempfile.mkdtemp(dir=self.artifacts.parent)), self._repo.env | self.event)
        job.git("init", "-q")
        job.git("remote", "add", "origin", f"{self._github.url}/o/r")
        job.git(
            "fetch",
            "-q",
            f"--depth={self._depth}",
            f"file://{self._github.remote}",
            self.event["GITHUB_SHA"],
        )
        job.git("checkout", "-q", "FETCH_HEAD")
        return job

    def plan(self, *flags):
        self.planned = self.checkout().plan("--adopt", "--output", self.plan_file, *flags)
        self.shards = [each["id"] for each in self.planned["shards"]]
        return self

    def trials(self, *shards):
        for shard in shards or self.shards:
            bundle = self.artifacts / f"ci-evals-bundle-1-{shard}"
            self.checkout().cli(
                "run", "--plan", self.plan_file, "--shard", shard, "--output", bundle
            )
        return self

    def merge_arguments(self):
        flag = "--publish" if self.event["GITHUB_REF"] == "refs/heads/main" else "--comment"
        return "merge", *self.artifacts.glob("ci-evals-bundle-*"), "--plan", self.plan_file, flag

    def merge(self, code=0):
        return self.checkout().cli(*self.merge_arguments(), code=code)

    def all(self, code=0):
        self.plan().trials().merge(code)
        return self
