"""`plan`: finding the base, adopting the trials of earlier runs, and making the plan."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ci_evals.analysis.assessment import assess
from ci_evals.analysis.slots import cell_trials
from ci_evals.config.event import APPROVAL_LABEL, ActionsEvent, current_event, has_label
from ci_evals.errors import UsageError
from ci_evals.git.remote import Remote
from ci_evals.git.repository import merge_base
from ci_evals.github.adopt import Search, adopt
from ci_evals.github.client import Client
from ci_evals.github.commits import find_base, recent_commits
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Hold, Plan, Selection
from ci_evals.model.trial import Attempt
from ci_evals.planning.changed_files import Inputs
from ci_evals.planning.planner import make_plan
from ci_evals.results.branch import last_published, open_store
from ci_evals.store.store import Store
from ci_evals.suite.fingerprints import Fingerprinter
from ci_evals.suite.project import Project
from ci_evals.suite.selection import select_cells


def resolve_base(project: Project, ref: str | None) -> str | None:
    """The commit to compare with: the merge base with `ref`, or else the event's base."""
    event = current_event(project.environment)
    if ref is not None:
        return merge_base(project.repository, ref)
    if event and project.repository:
        return find_base(Remote(project.repository, project.environment), event)
    if event and event.is_for_a_change:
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
    store, event = open_store(project, note), current_event(project.environment)
    if event is None:
        return make_plan(project, store, resolve_base(project, ref), force=force)
    if event.pull.get("state") == "closed":
        notice = "This pull request is closed, so nothing runs."
        return Plan(cells=(), shards=(), notices=(notice,))
    project, base = _with_pull_request_suites(project, event), resolve_base(project, ref)
    if adopt_into and event.has_secrets and project.repository:
        _adopt(project, event, base, store.writing_to(adopt_into), note)
        store = store.reading_also(adopt_into)
    # The same in every attempt of the run, so that repeating it finds the trials that it paid for.
    name = f"run-{event.run_id}" if force and event.run_id else None
    make = partial(make_plan, project, store, base, force=force, set_id=name)
    approved = event.name == "workflow_dispatch" or has_label(event.pull, APPROVAL_LABEL)
    made = make(approved=approved, holds=_possible_holds(project, event))
    number = event.queued_number
    if made.hold and number and has_label(Client(event).get(f"/pulls/{number}"), APPROVAL_LABEL):
        made = make(approved=True)
    return made.model_copy(update={"refresh": name}) if name and event.name == "schedule" else made


def _with_pull_request_suites(project: Project, event: ActionsEvent) -> Project:
    """The project with, for a pull request, only the suites that pull requests run."""
    suites = project.settings.workflow.suites
    if not (suites and event.is_for_a_change) or project.selection.suites:
        return project
    return project.reselected(project.selection.model_copy(update={"suites": tuple(suites)}))


def _possible_holds(project: Project, event: ActionsEvent) -> list[Hold]:
    """The reasons for which this event's plan may have to wait."""
    if not event.has_secrets:
        return ["untrusted"]
    label = project.settings.workflow.label
    return ["label"] if label and event.pull and not has_label(event.pull, label) else ["budget"]


def _adopt(
    project: Project,
    event: ActionsEvent,
    base: str | None,
    store: Store,
    note: Callable[[str], None],
) -> None:
    """Adds to `store` the trials that earlier runs of the workflow made for what is due."""
    assert project.repository
    due = make_plan(project, store, base)
    if not due.has_work:
        return
    targets = [each for cell in due.cells for each in (cell.target, cell.base) if each]
    incomplete = [
        Cell(project.variants[e.variant], project.evals[e.eval]) for e in due.cells if e.shard
    ]
    if base is None:
        # Whatever the selectors: later runs don't look behind the commit that this one publishes.
        fingerprinter, planned = Fingerprinter(project.settings), {each.key for each in due.cells}
        cells = select_cells(project.variants.values(), project.evals.values(), Selection())
        for cell in (each for each in cells if each.key not in planned):
            targets.append(target := fingerprinter.target(cell))
            stored = store.forgiving().histories(target.attempt_fingerprint)
            incomplete += [] if cell_trials(stored, target).complete else [cell]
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

    def satisfied() -> bool:
        return due.selection == Selection() and not assess(due, store.histories).unfinished

    remote = Remote(project.repository, project.environment)
    commits = [] if event.pull else recent_commits(remote, event, last_published(project))
    search = Search(commits, Inputs(incomplete).is_touched_by, wanted, satisfied)
    report = adopt(event, search, store, note)
    for problem in report.refused:
        note(f"Not adopted: {problem}")
    note(f"Trials adopted from earlier runs: {report.added}.")
