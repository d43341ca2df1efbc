"""Taking over the trials that earlier runs paid for.

Only what GitHub's API says about a run counts as its provenance. An API failure is an error:
treating it as "nothing found" would turn an outage into a second bill.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ci_evals.config.event import DEPENDABOT, ActionsEvent, is_fork
from ci_evals.errors import GitHubError, UsageError
from ci_evals.git.remote import Remote
from ci_evals.git.repository import CommandError
from ci_evals.github.artifacts import bundles_of, download
from ci_evals.github.client import Client
from ci_evals.model.trial import Attempt
from ci_evals.store.bundle import BundleReport, add_bundle
from ci_evals.store.store import Store

_MOST_COMMITS = 100
_LONGEST_WAIT = 5 * 3600
_LONGEST_PAUSE = 60
_OWN_EVENTS = ("push", "merge_group", "workflow_dispatch", "schedule")

Json = Mapping[str, Any]


def adopt(
    event: ActionsEvent,
    remote: Remote,
    published: str | None,
    store: Store,
    wanted: Callable[[Attempt], bool],
    satisfied: Callable[[], bool],
    note: Callable[[str], None],
) -> BundleReport:
    """Adds `wanted` trials to `store` until it is `satisfied`. It looks back to `published`."""
    client, report, seen = Client(event), BundleReport(), set()
    for runs in _batches(client, event, remote, published, note):
        for run in runs:
            if run["id"] not in seen:
                seen.add(run["id"])
                for artifact in bundles_of(client, run):
                    _take(client, artifact, store, report, wanted)
        if satisfied():
            break
    return report


def take_pull(
    client: Client, event: ActionsEvent, pull: Json, store: Store
) -> tuple[BundleReport, int]:
    """Adds all of a pull request's trials to `store`, and says how many bundles there were."""
    report = BundleReport()
    bundles = [one for run in _runs_of_pull(client, event, pull) for one in bundles_of(client, run)]
    for artifact in bundles:
        _take(client, artifact, store, report, lambda _: True)
    return report, len(bundles)


def _take(
    client: Client,
    artifact: Json,
    store: Store,
    report: BundleReport,
    wanted: Callable[[Attempt], bool],
) -> None:
    with TemporaryDirectory() as folder:
        try:
            download(client, artifact, Path(folder, "bundle"))
        except UsageError as problem:
            report.refused.append(str(problem))
        else:
            add_bundle(store, Path(folder, "bundle"), report, wanted)


def _batches(
    client: Client,
    event: ActionsEvent,
    remote: Remote,
    published: str | None,
    note: Callable[[str], None],
) -> Iterator[list[Json]]:
    """Runs that may hold trials of ours, the likeliest first."""
    if event.pull:
        yield _runs_of_pull(client, event, event.pull)
        return
    numbers: set[int] = set()
    for commit in _commits(event, remote, published):
        runs = _runs(client, event, head_sha=commit)
        batch = [run for run in runs if run["event"] in _OWN_EVENTS]
        for pull in _pulls(client, event, commit):
            if pull["number"] not in numbers:
                numbers.add(pull["number"])
                batch += _once_finished(client, event, pull, note)
        yield batch


def _commits(event: ActionsEvent, remote: Remote, published: str | None) -> Iterator[str]:
    """The commits from HEAD back to the last one whose results were published."""
    repository = remote.repository
    head = repository.text("rev-parse", "HEAD")
    yield head
    if event.name == "merge_group":
        return
    try:
        if remote.shallow:
            remote.fetch_commit(head, _MOST_COMMITS)
    except CommandError as error:
        raise GitHubError(f"Could not fetch recent commits: {error}") from None
    for commit in repository.text("rev-list", "--first-parent", f"-{_MOST_COMMITS}", head).split():
        if commit == published:
            return
        if commit != head:
            yield commit


def _pulls(client: Client, event: ActionsEvent, commit: str) -> list[Json]:
    if event.name == "merge_group":
        queued = re.search(r"/pr-(\d+)-", event.payload["merge_group"].get("head_ref", ""))
        return [client.get(f"/pulls/{queued[1]}")] if queued else []
    pulls = client.pages(f"/commits/{commit}/pulls")
    return [each for each in pulls if each["merged_at"] and each["base"]["ref"] == event.branch]


def _once_finished(
    client: Client, event: ActionsEvent, pull: Json, note: Callable[[str], None]
) -> list[Json]:
    """A pull request's runs, after waiting for any that is still going."""
    deadline, pause = time.monotonic() + _LONGEST_WAIT, 1
    while True:
        runs = _runs_of_pull(client, event, pull)
        # A run that waits for someone's approval may never start.
        if not any(run["status"] in ("queued", "pending", "in_progress") for run in runs):
            return runs
        if time.monotonic() > deadline:
            raise GitHubError(
                f"A run of #{pull['number']} is still going. Run this job again later."
            )
        if pause == 1:
            note(f"Waiting for the run of #{pull['number']}, whose trials would be paid for twice.")
        time.sleep(pause)
        pause = min(_LONGEST_PAUSE, pause * 2)


def _runs_of_pull(client: Client, event: ActionsEvent, pull: Json) -> list[Json]:
    """A pull request's runs, found by its branch, so with those that a force push dropped."""
    branch = pull.get("head", {}).get("ref")
    if is_fork(pull) or not branch:
        return []
    runs = _runs(client, event, branch=branch)
    runs = [run for run in runs if run["event"] in ("pull_request", "workflow_dispatch")]
    # An older pull request may have had a branch of the same name.
    return [run for run in runs if run["created_at"] >= pull.get("created_at", "")]


def _runs(client: Client, event: ActionsEvent, **query: str) -> list[Json]:
    return [
        run
        for run in client.pages("/actions/runs", "workflow_runs", **query)
        if (run.get("head_repository") or {}).get("id") == run["repository"]["id"]
        and (run.get("actor") or {}).get("login") != DEPENDABOT
        and run["path"].partition("@")[0] == (event.workflow_path or run["path"].partition("@")[0])
    ]
