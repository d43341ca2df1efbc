"""`plan`: finding the base, adopting the trials of earlier runs, and making the plan."""

from collections.abc import Callable
from pathlib import Path

from ci_evals.analysis.assessment import assess
from ci_evals.config.event import ActionsEvent, current_event
from ci_evals.errors import UsageError
from ci_evals.git.changes import merge_base
from ci_evals.git.remote import Remote
from ci_evals.github.adopt import adopt
from ci_evals.github.base import find_base
from ci_evals.model.plan import Hold, Plan, Selection
from ci_evals.model.trial import Attempt
from ci_evals.planning.planner import make_plan
from ci_evals.results.branch import last_published, open_store
from ci_evals.store.store import Store
from ci_evals.suite.fingerprints import Fingerprinter
from ci_evals.suite.project import Project
from ci_evals.suite.selection import select_cells


def resolve_base(project: Project, ref: str | None) -> str | None:
    """The commit to compare with: the merge base of `ref`, or else that of the event."""
    event = current_event(project.environment)
    if ref is not None:
        return merge_base(project.repository, ref)
    if event and project.repository:
        return find_base(Remote(project.repository, project.environment), event)
    if event and (event.pull or event.name == "merge_group"):
        raise UsageError("The base needs a git repository. Run actions/checkout first.")
    return None


def plan(
    project: Project,
    ref: str | None,
    *,
    force: bool,
    adopt_into: Path | None,
    note: Callable[[str], None],
) -> Plan:
    """Makes a plan. In Actions, the trials of earlier runs are first copied to `adopt_into`."""
    store = open_store(project, note)
    base, event = resolve_base(project, ref), current_event(project.environment)
    holds: list[Hold] = [] if event is None else ["budget" if event.has_secrets else "untrusted"]
    approved = bool(event and event.approves_spending)
    if adopt_into and event and event.has_secrets and project.repository:
        due = make_plan(project, store, base)
        if due.has_work:
            _adopt(project, event, due, store.writing_to(adopt_into), note)
            store = store.reading_also(adopt_into)
    return make_plan(project, store, base, force=force, approved=approved, holds=holds)


def _adopt(
    project: Project, event: ActionsEvent, due: Plan, store: Store, note: Callable[[str], None]
) -> None:
    """Adds to `store` the trials that earlier runs of the workflow made for the plan `due`."""
    assert project.repository
    targets = [each for cell in due.cells for each in (cell.target, cell.base) if each]
    if due.base is None:
        # Whatever the selectors: later runs don't look behind the commit that this one publishes.
        fingerprinter = Fingerprinter(project.settings)
        cells = select_cells(project.variants.values(), project.evals.values(), Selection())
        targets += map(fingerprinter.target, cells)
    fingerprints = {each.attempt_fingerprint for each in targets}
    # A pull request's earlier pushes have other fingerprints, but their recordings can be replayed.
    replaying = {
        cell.key for cell in due.cells if cell.trials and event.pull and cell.target.replay_since
    }

    def wanted(attempt: Attempt) -> bool:
        recorded = attempt.recorded_since and not attempt.confirmation
        return attempt.fingerprint in fingerprints or bool(
            recorded and (attempt.variant, attempt.eval) in replaying
        )

    report = adopt(
        event,
        Remote(project.repository, project.environment),
        last_published(project),
        store,
        wanted=wanted,
        satisfied=lambda: (
            due.selection == Selection() and not assess(due, store.histories).unfinished
        ),
        note=note,
    )
    for problem in report.refused:
        note(f"Not adopted: {problem}")
    note(f"Trials adopted from earlier runs: {report.added}.")
