"""Finding the earlier runs of this workflow, and waiting for those that are still going.

Only what GitHub's API says about a run counts as its provenance. Lists that are filtered, and the
pull requests of a commit, come from indexes that may lag, so an empty one is never taken on trust.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from itertools import islice, takewhile
from posixpath import basename
from typing import Any
from urllib.parse import quote

from ci_evals.config.event import DEPENDABOT, ActionsEvent, is_fork
from ci_evals.errors import GitHubError
from ci_evals.github.client import PAGE, Client
from ci_evals.github.commits import Commit

_MOST_RUNS = 10 * PAGE
_LONGEST_WAIT = 5 * 3600
_LONGEST_PAUSE = 60
_INDEX_LAG_PAUSES = (1, 2, 4, 8, 15)

Json = Mapping[str, Any]


class Runs:
    """Finds the runs of this workflow whose trials may be adopted."""

    def __init__(self, client: Client, event: ActionsEvent, note: Callable[[str], None]) -> None:
        self._client, self._event, self._note = client, event, note
        name = quote(basename(event.workflow_path))
        self._path = f"/actions/workflows/{name}/runs" if name else "/actions/runs"

    def recent(self, time: str = "9999") -> list[Json]:
        """The latest page of runs, and any others from `time` on, the newest first."""
        listed = islice(self._client.pages(self._path, "workflow_runs"), _MOST_RUNS)
        first = list(islice(listed, PAGE))
        more = first and first[-1]["created_at"] >= time
        later = takewhile(lambda run: run["created_at"] >= time, listed) if more else ()
        return self._trusted([*first, *later])

    def of_pull(self, pull: Json, recent: Iterable[Json]) -> list[Json]:
        """A pull request's runs. They are found by branch, to include force-pushed commits."""
        branch = pull.get("head", {}).get("ref")
        if is_fork(pull) or not branch:
            return []
        indexed = self._trusted(self._client.pages(self._path, "workflow_runs", branch=branch))
        runs = {run["id"]: run for run in (*indexed, *recent) if run["head_branch"] == branch}
        return [
            run
            for run in runs.values()
            if run["event"] in ("pull_request", "workflow_dispatch")
            # An older pull request may have had a branch of the same name.
            and run["created_at"] >= pull.get("created_at", "")
        ]

    def pulls_of(self, commit: Commit, *, is_head: bool) -> list[Json]:
        """The pull requests that brought a commit to this branch."""
        if number := self._event.queued_number:
            return [self._client.get(f"/pulls/{number}")]
        pulls = list(self._client.pages(f"/commits/{commit.id}/pulls"))
        # The number may be an issue's.
        if not pulls and commit.number and (named := self._client.find(f"/pulls/{commit.number}")):
            pulls = [named]
        for pause in _INDEX_LAG_PAUSES if is_head and commit.by_github else ():
            if not pulls:
                time.sleep(pause)
                pulls = list(self._client.pages(f"/commits/{commit.id}/pulls"))
        return [e for e in pulls if e["merged_at"] and e["base"]["ref"] == self._event.branch]

    def wait_for(self, runs: Iterable[Json], whose: str) -> None:
        """Waits for runs to end, except those that await approval and may never start."""
        deadline, pause = time.monotonic() + _LONGEST_WAIT, 1
        for run in runs:
            while run["status"] in ("queued", "pending", "in_progress"):
                if time.monotonic() > deadline:
                    raise GitHubError(f"A run of {whose} is still going. Run this job again later.")
                if pause == 1:
                    self._note(f"Waiting for a run of {whose}, so as not to pay twice.")
                time.sleep(pause)
                pause = min(_LONGEST_PAUSE, pause * 2)
                run = self._client.get(f"/actions/runs/{run['id']}")

    def _trusted(self, runs: Iterable[Json]) -> list[Json]:
        """The runs of this workflow that came from neither a fork nor Dependabot."""
        ours = self._event.workflow_path
        return [
            run
            for run in runs
            if (run.get("head_repository") or {}).get("id") == run["repository"]["id"]
            and (run.get("actor") or {}).get("login") != DEPENDABOT
            and ours in ("", run["path"].partition("@")[0])
        ]
