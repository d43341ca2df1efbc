"""Carrying out a plan: whatever its cells lack in the store, and then what the gate asks for."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ci_evals.analysis.assessment import awaiting_confirmation
from ci_evals.analysis.cell_assessment import CellAssessment, Sides, assess_cell
from ci_evals.analysis.confirmation import Wanted
from ci_evals.analysis.slots import CellTrials, cell_trials
from ci_evals.config.secrets import missing_key
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.digest import digest
from ci_evals.model.plan import Plan, PlannedCell, Target
from ci_evals.model.trial import Attempt, Trial, TrialSet
from ci_evals.planning.estimates import Estimator
from ci_evals.planning.plan_file import ResolvedCell
from ci_evals.runner.progress import Progress
from ci_evals.runner.replay import sources_of
from ci_evals.runner.requirements import require_key
from ci_evals.runner.scheduler import run_jobs
from ci_evals.runner.session import Session
from ci_evals.runner.slot import Slot
from ci_evals.runner.trial import grade_and_save, run_trial
from ci_evals.sandbox.cache import building
from ci_evals.store.layout import RECORDING_FILE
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
    replay_from: tuple[str, ...] = ()
    after: "SetToFill | None" = None
    """The base's set, each slot of which is filled before this one's, which then replays it."""
    repeats: tuple[Attempt, ...] = ()
    """For a recheck, the attempts whose conversations its slots repeat in turn."""
    commit: str | None = None
    """The base's commit, if it is a set of the base."""

    def stored(self, store: Store) -> CellTrials:
        return cell_trials(store.histories(self.target.attempt_fingerprint), self.target, self.set)

    def slot(self, number: int) -> Slot:
        return Slot(
            cell=self.cell,
            target=self.target,
            set=self.set,
            number=number,
            confirmation=self.confirmation,
            base=self.base,
            replay_from=self.replay_from,
            repeats=self.repeats[(number - 1) % len(self.repeats)] if self.repeats else None,
        )


def sets_to_fill(cells: Sequence[ResolvedCell], store: Store, plan: Plan) -> list[SetToFill]:
    """Each cell's set, followed by its base's if the gate compares the two."""
    sets, of_bases = [], {each.key: each.replay_from for each in plan.base_cells}
    for each in cells:
        planned, base = each.planned, None
        name = f"{planned.variant} · {planned.eval}"
        seconds = planned.estimated_seconds / max(1, planned.trials)
        if each.base and planned.base:
            current = cell_trials(
                store.histories(planned.base.attempt_fingerprint), planned.base
            ).set
            sources = of_bases.get(planned.key, ())
            base = SetToFill(
                f"{name} (base)",
                each.base,
                planned.base,
                current,
                seconds,
                replay_from=sources,
                commit=plan.base,
            )
        replays_base = base and base.target.attempt_fingerprint in planned.replay_from
        head = SetToFill(
            name,
            each.cell,
            planned.target,
            planned.set,
            seconds,
            base=each.base,
            replay_from=planned.replay_from,
            after=base if replays_base else None,
        )
        sets += [head, base] if base else [head]
    return sets


def require_keys(project: Project, cells: Sequence[ResolvedCell], store: Store) -> None:
    """Raises `UsageError` if a key is missing for work that is due.

    The base's key may be gone for good, as after a change of provider, so it isn't required.
    """
    paying = [
        each.cell
        for each in cells
        if each.planned.confirmations or _lacks_attempts(each.planned, store)
    ]
    for variant in dict.fromkeys(cell.variant for cell in paying):
        require_key(project, variant)
    for judge in {each.cell.judge for each in cells if each.cell.judge}:
        if names := missing_key(judge.provider, project.environment):
            raise UsageError(
                f"The judge needs {names}. Set it in the environment, in .env.local, or as an "
                "Actions secret."
            )


def _lacks_attempts(planned: PlannedCell, store: Store) -> bool:
    histories = store.histories(planned.target.attempt_fingerprint)
    return bool(cell_trials(histories, planned.target, planned.set).missing)


def execute(
    session: Session, plan: Plan, cells: Sequence[ResolvedCell], jobs: int, progress: Progress
) -> list[Trial]:
    """Fills the slots that the cells lack, on both sides, and then those that the gate asks for.

    It returns the trials that it ran, among them the replays that were stopped and not stored.
    """
    ran = _fill(session, sets_to_fill(cells, session.store, plan), jobs, progress)
    own = {each.planned.key: each for each in cells}
    compared = [each for each in plan.cells if plan.gate and each.change == "compared"]
    tried: set[Hashable] = set()
    while True:
        found = [assess_cell(each, session.store.histories) for each in compared]
        sets: list[SetToFill] = []
        for cell, wanted, sides in awaiting_confirmation(
            found, plan.max_cost_increase, running=True
        ):
            key = cell.planned.key
            can_run = key in own and not (session.replay_only and wanted.method == "fresh")
            if can_run and (key, wanted) not in tried and cell.base:
                tried.add((key, wanted))
                progress.note(
                    f"{' · '.join(key)} went from {cell.base.count} to {cell.head.count}. "
                    f"Confirming, with {wanted.trials} trials a side."
                )
                sets += _confirmation_sets(session.store, plan, own[key], cell, wanted, sides)
        if not sets:
            return ran
        ran += _fill(session, sets, jobs, progress)


def _confirmation_sets(
    store: Store,
    plan: Plan,
    resolved: ResolvedCell,
    assessment: CellAssessment,
    wanted: Wanted,
    sides: Sides,
) -> list[SetToFill]:
    assert resolved.base
    name, (base, head) = " · ".join(resolved.planned.key), sides
    ids = assessment.to_recheck if wanted.method == "recheck" else []
    stored = store.histories(base.target.attempt_fingerprint)
    repeats = tuple(each.attempt for each in stored if each.attempt.id in ids)
    fill = partial(SetToFill, confirmation=True, repeats=repeats)
    return [
        fill(
            f"{name} (confirming the base)", resolved.base, base.target, base.set, commit=plan.base
        ),
        fill(f"{name} (confirming)", resolved.cell, head.target, head.set, base=resolved.base),
    ]


def _fill(
    session: Session, sets: Sequence[SetToFill], workers: int, progress: Progress
) -> list[Trial]:
    """Runs the missing attempts and grades of some sets, `workers` at a time.

    It goes by the store, not by the plan's counts, so resuming and retrying need no code of their
    own. It goes round again while there is work that it hasn't tried: a set that shares its
    attempts with another may have graders of its own, and a replay may end in a whole cell being
    redrawn.
    """
    ran: list[Trial] = []
    tried: set[Hashable] = set()
    estimator = Estimator(session.project, session.store)

    def fill(
        wanted: SetToFill, number: int, done: threading.Event, first: threading.Event | None
    ) -> None:
        try:
            while first and not (first.wait(0.1) or session.context.stop.is_set()):
                pass
            if trial := _fill_slot(session, wanted, number, estimator, progress):
                tried.add((trial.attempt.id, wanted.target.grade_fingerprint))
                ran.append(trial)
        finally:
            done.set()

    while True:
        slots = _untried_slots(session.store, sets, tried)
        done = {(wanted.target.attempt_fingerprint, n): threading.Event() for wanted, n in slots}
        jobs: list[Callable[[], None]] = []
        for wanted, number in slots:
            base = wanted.after and (wanted.after.target.attempt_fingerprint, number)
            own = done[wanted.target.attempt_fingerprint, number]
            jobs.append(partial(fill, wanted, number, own, done.get(base) if base else None))
        _fetch_recordings(session, slots)
        jobs += _untried_grades(session, sets, tried, progress)
        if not jobs:
            return ran
        progress.queued(len(jobs))
        run_jobs(jobs, workers, session.context.stop)


def _untried_slots(
    store: Store, sets: Sequence[SetToFill], tried: set[Hashable]
) -> list[tuple[SetToFill, int]]:
    """The empty slots in the order in which to fill them. Sets of one fingerprint share theirs."""
    found = []
    for wanted in sorted(sets, key=lambda each: each.after is not None):
        trials, target = wanted.stored(store), wanted.target
        for number in trials.missing:
            # A slot is tried once, and again whenever its latest attempt is set aside.
            own = [each.id for each in trials.attempts if each.slot == number]
            set_aside = own[-1] if own and own[-1] in trials.redrawn else None
            key = target.attempt_fingerprint, wanted.set.id, target.limits, number
            if key not in tried or (set_aside and (key, set_aside) not in tried):
                tried.update((key, (key, set_aside)))
                found.append((wanted, number))
    # Longest first. Among equals, slot by slot, so that both sides meet the same provider. Those
    # that replay their base come after all others, so that none waits for a job that can't start.
    return sorted(found, key=lambda each: (each[0].after is not None, -each[0].seconds, each[1]))


def _fetch_recordings(session: Session, slots: Sequence[tuple[SetToFill, int]]) -> None:
    """Fetches, in one go, the published recordings that some slots may replay."""
    sources = [sources_of(session, wanted.slot(number)) for wanted, number in slots]
    attempts = (attempt for each in sources for attempt in (*each.own, *each.others))
    session.store.fetch(attempts, [RECORDING_FILE])


def _untried_grades(
    session: Session, sets: Sequence[SetToFill], tried: set[Hashable], progress: Progress
) -> list[Callable[[], None]]:
    due = []
    for wanted in sets:
        if session.replay_only and wanted.cell.judge:
            continue
        for attempt in wanted.stored(session.store).ungraded:
            if (key := (attempt.id, wanted.target.grade_fingerprint)) not in tried:
                tried.add(key)
                due.append((wanted, attempt))
    session.store.fetch(attempt for _, attempt in due)
    return [partial(_regrade, session, wanted, attempt, progress) for wanted, attempt in due]


def _fill_slot(
    session: Session, wanted: SetToFill, number: int, estimator: Estimator, progress: Progress
) -> Trial | None:
    """Runs one slot's trial, unless another process has done so meanwhile."""
    name, fingerprint = f"{wanted.name} #{number}", wanted.target.attempt_fingerprint
    session.store.watch(wanted.cell, fingerprint)
    estimate = None
    if session.gateway.budget.limit is not None:
        likely = estimator.per_trial(wanted.cell, fingerprint)
        estimate = likely.cost(1) if likely.measured else None
    slot = replace(wanted.slot(number), estimate=estimate, commit=wanted.commit or session.commit)
    trial = None

    def retrying(failed: Trial) -> None:
        progress.note(f"{name} is tried again: {failed.reason}")

    # Another process may be filling the same store.
    lock = "slot-" + digest([session.store.identity, fingerprint, wanted.set.id, number])
    with building(session.context, lock):
        if number in wanted.stored(session.store).missing:
            progress.started(name)
            trial = run_trial(session, slot, retrying)
    progress.ended(name, trial, trial.attempt.spent(wanted.target.pricing) if trial else 0)
    return trial


def _regrade(session: Session, wanted: SetToFill, attempt: Attempt, progress: Progress) -> None:
    name = f"{wanted.name} #{attempt.slot} (regrade)"
    progress.started(name)
    progress.ended(name, grade_and_save(session, wanted.cell, wanted.target, attempt), 0)
