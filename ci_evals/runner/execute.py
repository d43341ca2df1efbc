"""Carrying out a plan: whatever its cells lack in the store, and then what the gate asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ci_evals.analysis.assessment import CellAssessment, assess_cell, awaiting_confirmation
from ci_evals.analysis.slots import CellTrials, cell_trials
from ci_evals.config.secrets import missing_key
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.digest import digest
from ci_evals.model.plan import Plan, Target
from ci_evals.model.trial import Attempt, Trial, TrialSet
from ci_evals.planning.plan_file import ResolvedCell
from ci_evals.runner.progress import Progress
from ci_evals.runner.requirements import require_key
from ci_evals.runner.scheduler import run_jobs
from ci_evals.runner.session import Session
from ci_evals.runner.trial import Slot, grade_and_save, run_trial
from ci_evals.sandbox.cache import building
from ci_evals.store.store import Store
from ci_evals.suite.project import Project


@dataclass(frozen=True)
class SetToFill:
    """One set of trials to fill."""

    name: str
    cell: Cell
    target: Target
    set: TrialSet
    seconds: float = 0.0
    confirmation: bool = False
    base: Cell | None = None

    def stored(self, store: Store) -> CellTrials:
        return cell_trials(store.histories(self.target.attempt_fingerprint), self.target, self.set)


def sets_to_fill(cells: Sequence[ResolvedCell], store: Store) -> list[SetToFill]:
    sets = []
    for each in cells:
        planned = each.planned
        name = f"{planned.variant} · {planned.eval}"
        seconds = planned.estimated_seconds / max(1, planned.trials)
        sets.append(
            SetToFill(name, each.cell, planned.target, planned.set, seconds, base=each.base)
        )
        if each.base and planned.base:
            current = cell_trials(
                store.histories(planned.base.attempt_fingerprint), planned.base
            ).set
            sets.append(SetToFill(f"{name} (base)", each.base, planned.base, current, seconds))
    return sets


def require_keys(project: Project, cells: Sequence[ResolvedCell], store: Store) -> None:
    """Raises `UsageError` if a key is missing for work that is due.

    The base's key may be gone for good, as after a change of provider, so it isn't required.
    """
    paying = [
        each.cell
        for each in cells
        if each.planned.confirmations or sets_to_fill([each], store)[0].stored(store).missing
    ]
    for variant in dict.fromkeys(cell.variant for cell in paying):
        require_key(project, variant)
    for judge in {each.cell.judge for each in cells if each.cell.judge}:
        if names := missing_key(judge.provider, project.environment):
            raise UsageError(
                f"The judge needs {names}. Set it in the environment, in .env.local, or as an "
                "Actions secret."
            )


def execute(
    session: Session, plan: Plan, cells: Sequence[ResolvedCell], jobs: int, progress: Progress
) -> None:
    """Fills the slots that the cells lack, on both sides, and then confirms any suspect falls."""
    _fill(session, sets_to_fill(cells, session.store), jobs, progress)
    if not plan.gate:
        return
    own = {each.planned.key: each for each in cells}
    compared = (each for each in plan.cells if each.change == "compared")
    assessments = [assess_cell(each, session.store.histories) for each in compared]
    suspects = [each for each in awaiting_confirmation(assessments) if each.planned.key in own]
    for each in suspects:
        assert each.base
        fall = f"fell from {each.base.count} to {each.head.count}"
        progress.note(f"{each.planned.variant} · {each.planned.eval} {fall}. Confirming.")
    sets = [
        wanted for each in suspects for wanted in _confirmation_sets(own[each.planned.key], each)
    ]
    _fill(session, sets, jobs, progress)


def _confirmation_sets(resolved: ResolvedCell, assessment: CellAssessment) -> list[SetToFill]:
    assert resolved.base and assessment.fresh
    name = f"{resolved.planned.variant} · {resolved.planned.eval}"
    cells = {"confirming the base": resolved.base, "confirming": resolved.cell}
    return [
        SetToFill(
            f"{name} ({role})",
            cell,
            fresh.target,
            fresh.set,
            confirmation=True,
            base=resolved.base if cell is resolved.cell else None,
        )
        for (role, cell), fresh in zip(cells.items(), assessment.fresh, strict=True)
    ]


def _fill(session: Session, sets: Sequence[SetToFill], workers: int, progress: Progress) -> None:
    """Runs the missing attempts and grades of some sets, `workers` at a time.

    It goes by the store, not by the plan's counts, so resuming and retrying need no code of their
    own. Sets that share a fingerprint share their attempts.
    """
    tried: set[tuple[str, str]] = set()
    attempts: dict[tuple[object, ...], tuple[SetToFill, int]] = {}
    for wanted in sets:
        for number in wanted.stored(session.store).missing:
            key = wanted.target.attempt_fingerprint, wanted.set.id, wanted.target.limits, number
            attempts.setdefault(key, (wanted, number))

    def fill(wanted: SetToFill, number: int) -> None:
        if trial := _fill_slot(session, wanted, number, progress):
            tried.add((trial.attempt.id, wanted.target.grade_fingerprint))

    def regrades() -> list[Callable[[], None]]:
        found = {
            (each.id, wanted.target.grade_fingerprint): partial(
                _regrade, session, wanted, each, progress
            )
            for wanted in sets
            for each in wanted.stored(session.store).ungraded
        }
        jobs: list[Callable[[], None]] = [job for key, job in found.items() if key not in tried]
        tried.update(found)
        return jobs

    # Longest first. Among equals, slot by slot, so that both sets meet the same provider.
    order = sorted(attempts.values(), key=lambda each: (-each[0].seconds, each[1]))
    first: list[Callable[[], None]] = [partial(fill, *each) for each in order]
    first += regrades()
    progress.queued(len(first))
    run_jobs(first, workers, session.context.stop)
    # A cell that shares its attempts with another may have graders of its own.
    second = regrades()
    progress.queued(len(second))
    run_jobs(second, workers, session.context.stop)


def _fill_slot(
    session: Session, wanted: SetToFill, number: int, progress: Progress
) -> Trial | None:
    """Runs one slot's trial, unless another process has done so meanwhile."""
    name, fingerprint = f"{wanted.name} #{number}", wanted.target.attempt_fingerprint
    slot = Slot(wanted.cell, wanted.target, wanted.set, number, wanted.confirmation, wanted.base)
    session.store.watch(wanted.cell, fingerprint)
    trial = None

    def retrying(failed: Trial) -> None:
        progress.note(f"{name} is tried again: {failed.reason}")

    # Another process may be filling the same store.
    with building(
        session.context,
        "slot-" + digest([session.store.identity, fingerprint, wanted.set.id, number]),
    ):
        if number in wanted.stored(session.store).missing:
            progress.started(name)
            trial = run_trial(session, slot, retrying)
    progress.ended(name, trial, trial.attempt.cost(wanted.target.pricing) if trial else 0)
    return trial


def _regrade(session: Session, wanted: SetToFill, attempt: Attempt, progress: Progress) -> None:
    name = f"{wanted.name} #{attempt.slot} (regrade)"
    progress.started(name)
    progress.ended(name, grade_and_save(session, wanted.cell, wanted.target, attempt), 0)
