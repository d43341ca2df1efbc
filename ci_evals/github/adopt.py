"""Adopting trials: reusing those that earlier runs of the workflow paid for.

An API failure is an error: treating it as "nothing found" would turn an outage into a second bill.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ci_evals.config.event import ActionsEvent, is_fork
from ci_evals.errors import UsageError
from ci_evals.github.artifacts import bundles_of, download
from ci_evals.github.client import Client
from ci_evals.github.commits import Commit
from ci_evals.github.runs import Json, Runs
from ci_evals.model.trial import Attempt
from ci_evals.store.bundle import BundleReport, add_bundle
from ci_evals.store.store import Store

_OWN_EVENTS = ("push", "merge_group", "workflow_dispatch", "schedule")
_RUNS_AT_EACH_END = 5


@dataclass(frozen=True)
class Search:
    """Which trials to look for, and where."""

    commits: Sequence[Commit]
    """The branch's unpublished commits, the newest first. A pull request has none."""
    is_relevant: Callable[[Mapping[str, str]], bool]
    """Whether a commit's changes touch an input of a cell that is due."""
    wanted: Callable[[Attempt], bool]
    satisfied: Callable[[], bool]


def adopt(
    event: ActionsEvent, search: Search, store: Store, note: Callable[[str], None]
) -> BundleReport:
    """Adds the trials that the search wants to `store`, until it is satisfied."""
    client, report, seen = Client(event), BundleReport(), set()
    for batch in _candidate_runs(Runs(client, event, note), event, search, note):
        for run in batch:
            if run["id"] not in seen:
                seen.add(run["id"])
                for artifact in bundles_of(client, run):
                    _add_artifact(client, artifact, store, report, search.wanted)
        if batch and search.satisfied():
            break
    return report


def adopt_pull(
    client: Client, event: ActionsEvent, pull: Json, store: Store
) -> tuple[BundleReport, int]:
    """Adds all of a pull request's trials to `store`, and says how many bundles there were."""
    report, runs = BundleReport(), Runs(client, event, lambda _: None)
    bundles = [one for run in runs.of_pull(pull, runs.latest()) for one in bundles_of(client, run)]
    for artifact in bundles:
        _add_artifact(client, artifact, store, report, lambda _: True)
    return report, len(bundles)


def _add_artifact(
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


def _candidate_runs(
    runs: Runs, event: ActionsEvent, search: Search, note: Callable[[str], None]
) -> Iterator[list[Json]]:
    """Batches of runs that may have useful trials, the likeliest first."""
    if event.pull:
        yield runs.of_pull(event.pull, runs.latest())
        return
    recent = runs.since(min(each.time for each in search.commits))
    own = [run for run in recent if run["event"] in _OWN_EVENTS]
    numbers: set[int] = set()
    for commit in (each for each in search.commits if search.is_relevant(each.changes)):
        # One that is under way is taken last, once it has been waited for.
        batch = [e for e in own if e["head_sha"] == commit.id and e["status"] != "in_progress"]
        for pull in runs.pulls_of(commit, is_head=commit is search.commits[0]):
            if pull["number"] not in numbers:
                numbers.add(pull["number"])
                theirs = runs.of_pull(pull, recent)
                if not theirs and not is_fork(pull):
                    note(f"GitHub lists no run of #{pull['number']} whose trials could be taken.")
                runs.wait_for(theirs, f"#{pull['number']}")
                batch += theirs
        yield batch
    # A manual or scheduled run doesn't queue behind those of pushes, so one may be under way.
    earlier = (
        run for run in own if run["head_branch"] == event.branch and run["id"] < event.run_id
    )
    runs.wait_for((run for run in earlier if run["status"] == "in_progress"), f"`{event.branch}`")
    yield _unpublished_runs(own, event, search)


def _unpublished_runs(own: list[Json], event: ActionsEvent, search: Search) -> list[Json]:
    """Runs that may have paid for trials without publishing them, such as failed ones.

    Only the oldest and newest few are taken: the first ran most trials, and the last the remainder.
    """
    ids, since = {each.id for each in search.commits}, min(each.time for each in search.commits)
    found = [
        run
        for run in own
        if (run["head_sha"] in ids and run.get("conclusion") != "success")
        or run["status"] == "in_progress"
        or (run["event"] == "workflow_dispatch" and run["created_at"] >= since)
    ]
    return found[:_RUNS_AT_EACH_END] + found[-_RUNS_AT_EACH_END:]
