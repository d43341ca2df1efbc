"""Carrying out a plan: whatever its cells lack in the store, and then what the gate asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ci_evals.analysis.outcome import CellOutcome, awaiting_confirmation, cell_outcome
from ci_evals.analysis.standing import Standing, standing
from ci_evals.config.keys import absent_key
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.digest import digest
from ci_evals.model.plan import Plan, Target
from ci_evals.model.trial import Attempt, Trial, TrialSet
from ci_evals.model.variant import Variant
from ci_evals.planning.files import Located
from ci_evals.runner.lab import Lab
from ci_evals.runner.progress import Progress
from ci_evals.runner.scheduler import run_jobs
from ci_evals.runner.trial import Slot, regrade, run_trial
from ci_evals.sandbox.locks import building
from ci_evals.store.layout import folder_of
from ci_evals.store.store import Store
from ci_evals.suite.project import Project


@dataclass(frozen=True)
class Side:
    """One set of trials to fill."""

    name: str
    cell: Cell
    target: Target
    set: TrialSet
    seconds: float = 0.0
    confirmation: bool = False

    def standing(self, store: Store) -> Standing:
        return standing(store.histories(self.target.attempt_fingerprint), self.target, self.set)


def sides_of(cells: Sequence[Located], store: Store) -> list[Side]:
    sides = []
    for each in cells:
        planned = each.planned
        name = f"{planned.variant} · {planned.eval}"
        seconds = planned.estimated_seconds / max(1, planned.trials)
        sides.append(Side(name, each.cell, planned.target, planned.set, seconds))
        if each.base and planned.base:
            current = standing(store.histories(planned.base.attempt_fingerprint), planned.base).set
            sides.append(Side(f"{name} (base)", each.base, planned.base, current, seconds))
    return sides


def require_keys(project: Project, cells: Sequence[Located], store: Store) -> None:
    """The base's key may be gone for good, as after a change of provider, so it isn't required."""
    paying = [
        each.cell
        for each in cells
        if each.planned.confirmations or sides_of([each], store)[0].standing(store).missing
    ]
    for variant in dict.fromkeys(cell.variant for cell in paying):
        require_key(project, variant)
    for judge in {each.cell.judge for each in cells if each.cell.judge}:
        if names := absent_key(judge.provider, project.environment):
            raise UsageError(
                f"The judge needs {names}. Set it in the environment, in .env.local, or as an "
                "Actions secret."
            )


def require_key(project: Project, variant: Variant) -> None:
    if names := absent_key(variant.provider, project.environment):
        raise UsageError(
            f"`{variant.name}` needs {names}. Set it in the environment, in .env.local, or as an "
            f"Actions secret; or add optional = true to {variant.sources[0]} to leave it out."
        )


def execute(lab: Lab, plan: Plan, cells: Sequence[Located], jobs: int, progress: Progress) -> None:
    _fill(lab, sides_of(cells, lab.store), jobs, progress)
    if not plan.gate:
        return
    own = {each.planned.key: each for each in cells}
    compared = (each for each in plan.cells if each.change == "compared")
    outcomes = [cell_outcome(each, lab.store.histories) for each in compared]
    suspects = [each for each in awaiting_confirmation(outcomes) if each.planned.key in own]
    for each in suspects:
        assert each.base
        fall = f"fell from {each.base.count} to {each.head.count}"
        progress.note(f"{each.planned.variant} · {each.planned.eval} {fall}. Confirming.")
    sides = [side for each in suspects for side in _fresh_sides(own[each.planned.key], each)]
    _fill(lab, sides, jobs, progress)


def _fresh_sides(located: Located, outcome: CellOutcome) -> list[Side]:
    assert located.base and outcome.fresh
    name = f"{located.planned.variant} · {located.planned.eval}"
    cells = {"confirming the base": located.base, "confirming": located.cell}
    return [
        Side(f"{name} ({role})", cell, fresh.target, fresh.set, confirmation=True)
        for (role, cell), fresh in zip(cells.items(), outcome.fresh, strict=True)
    ]


def _fill(lab: Lab, sides: Sequence[Side], workers: int, progress: Progress) -> None:
    tried: set[tuple[str, str]] = set()
    attempts: dict[tuple[object, ...], tuple[Side, int]] = {}
    for side in sides:
        for number in side.standing(lab.store).missing:
            key = side.target.attempt_fingerprint, side.set.id, side.target.limits, number
            attempts.setdefault(key, (side, number))

    def attempt(side: Side, number: int) -> None:
        if trial := _attempt(lab, side, number, progress):
            tried.add((trial.attempt.id, side.target.grade_fingerprint))

    def regrades() -> list[Callable[[], None]]:
        found = {
            (each.id, side.target.grade_fingerprint): partial(_regrade, lab, side, each, progress)
            for side in sides
            for each in side.standing(lab.store).ungraded
        }
        jobs: list[Callable[[], None]] = [job for key, job in found.items() if key not in tried]
        tried.update(found)
        return jobs

    # Longest first. Among equals, slot by slot, so that both sides meet the same provider.
    order = sorted(attempts.values(), key=lambda each: (-each[0].seconds, each[1]))
    first: list[Callable[[], None]] = [partial(attempt, *each) for each in order]
    first += regrades()
    progress.queued(len(first))
    run_jobs(first, workers, lab.context.stop)
    # A cell that shares its attempts with another may have graders of its own.
    second = regrades()
    progress.queued(len(second))
    run_jobs(second, workers, lab.context.stop)


def _attempt(lab: Lab, side: Side, number: int, progress: Progress) -> Trial | None:
    name, fingerprint = f"{side.name} #{number}", side.target.attempt_fingerprint
    slot = Slot(side.cell, side.target, side.set, number, side.confirmation)
    lab.store.watch(folder_of(side.cell), fingerprint)
    trial = None

    def retrying(failed: Trial) -> None:
        progress.note(f"{name} is tried again: {failed.reason}")

    # Another process may be filling the same store.
    with building(
        lab.context, "slot-" + digest([str(lab.store.root), fingerprint, side.set.id, number])
    ):
        if number in side.standing(lab.store).missing:
            progress.started(name)
            trial = run_trial(lab, slot, retrying)
    progress.ended(name, trial, trial.attempt.cost(side.target.pricing) if trial else 0)
    return trial


def _regrade(lab: Lab, side: Side, attempt: Attempt, progress: Progress) -> None:
    name = f"{side.name} #{attempt.slot} (regrade)"
    progress.started(name)
    progress.ended(name, regrade(lab, side.cell, side.target, attempt), 0)
