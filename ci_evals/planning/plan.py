"""Making a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from ci_evals.analysis.gate import CONFIRMATION_TRIALS
from ci_evals.analysis.outcome import awaiting_confirmation, cell_outcome
from ci_evals.git.diff import changed_files
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Hold, Plan, PlannedCell, RemovedCell
from ci_evals.model.trial import History, total
from ci_evals.model.variant import Variant
from ci_evals.planning.checks import runnable_cells, spending_notices
from ci_evals.planning.estimates import Estimator
from ci_evals.planning.fingerprints import Fingerprinter
from ci_evals.planning.needs import Needs
from ci_evals.planning.scope import Scoped, changed_scope, whole_scope
from ci_evals.planning.shards import Work, describe_shards, make_shards
from ci_evals.store.layout import RESULTS_FOLDER
from ci_evals.store.store import Store
from ci_evals.suite.project import Project, load_base

Key = tuple[str, str]

# An approved plan may spend this much of its estimate, for retries and confirmation.
_APPROVED_MARGIN = 1.5


@dataclass
class _Draft:
    store: Store
    estimator: Estimator
    cells: dict[Key, PlannedCell] = field(default_factory=dict)
    base_cells: dict[Key, PlannedCell] = field(default_factory=dict)
    works: dict[Key, Work] = field(default_factory=dict)
    paying: dict[Variant, None] = field(default_factory=dict)
    newest: datetime | None = None

    def histories(self, fingerprint: str) -> list[History]:
        found = self.store.histories(fingerprint)
        times = [each.attempt.started_at for each in found[-1:]]
        times += [grade.graded_at for each in found for grade in each.grades if grade.judge_spend]
        self.newest = max(filter(None, [self.newest, *times]), default=None)
        return found

    def work_of(self, cell: Cell) -> Work:
        return self.works.setdefault(cell.key, Work([cell]))

    def add(self, named: Cell, cell: Cell, trials: int, cost: float | None, seconds: float) -> None:
        work = self.work_of(named)
        work.costs.append(cost)
        work.seconds += seconds
        work.worst_seconds += trials * cell.limits.timeout
        if trials and cell.variant.model:
            work.paid_trials += trials
            self.paying[cell.variant] = None
        if cell.judge:
            self.paying[cell.judge] = None

    def join(self, one: Cell, other: Cell) -> None:
        kept, gone = self.work_of(one), self.work_of(other)
        if kept is not gone:
            kept.absorb(gone)
            self.works |= dict.fromkeys((cell.key for cell in gone.cells), kept)


def make_plan(
    project: Project,
    store: Store,
    base: str | None = None,
    *,
    force: bool = False,
    approved: bool = False,
    holds: Sequence[Hold] = (),
) -> Plan:
    """`base` is a commit. `holds` are the grounds on which the plan may be kept from starting."""
    cells, notices = runnable_cells(project)
    scope, removed = _scope(project, cells, base)
    gate = base is not None and project.settings.gate.enabled
    draft = _Draft(store, Estimator(project, store))
    _add_trials(draft, scope, gate=gate, force=force)
    if gate:
        _add_confirmations(draft, scope)
    works = list(dict.fromkeys(draft.works.values()))
    estimate = total([cost for work in works for cost in work.costs])
    budget = project.settings.budget.run_usd
    at_least = sum(cost or 0 for work in works for cost in work.costs)
    hold: Hold | None = "untrusted" if works and "untrusted" in holds else None
    if budget and approved:
        budget = max(budget, at_least * _APPROVED_MARGIN)
    elif budget and at_least > budget and not hold:
        hold = "budget" if "budget" in holds else None
        if not hold:
            notices.append(f"The estimate is above `run_usd`, so the run may stop at ${budget:g}.")
    if hold != "untrusted":
        paying = {each.name: each for each in draft.paying}
        notices += dict.fromkeys(spending_notices(project, paying.values()))
    parts = [] if hold else make_shards(works)
    shard_of = {cell.key: name for name, own in parts for work in own for cell in work.cells}
    shards = describe_shards(parts, budget)
    return Plan(
        base=base,
        estimated_cost_usd=estimate,
        estimated_seconds=max((each.estimated_seconds for each in shards), default=0),
        cells=_assigned(draft.cells, shard_of),
        shards=tuple(shards),
        base_cells=_assigned(draft.base_cells, shard_of),
        removed=tuple(removed),
        selection=project.selection,
        gate=gate,
        budget_usd=budget,
        hold=hold,
        notices=(*project.notices, *notices),
        newest_known=draft.newest,
    )


def _scope(
    project: Project, cells: list[Cell], base: str | None
) -> tuple[list[Scoped], list[RemovedCell]]:
    printer = Fingerprinter(project.settings.sandbox)
    if base is None:
        return whole_scope(cells, printer), []
    assert project.repository
    changed = changed_files(project.repository, base, project.tree.source(RESULTS_FOLDER))
    return changed_scope(cells, project, load_base(project, base), changed, printer)


def _add_trials(draft: _Draft, scope: list[Scoped], *, gate: bool, force: bool) -> None:
    needs = Needs(draft.store, draft.estimator)

    def note(named: Cell, cell: Cell, planned: PlannedCell, twin: Cell | None) -> bool:
        if planned.action != "reuse":
            draft.add(
                named, cell, planned.trials, planned.estimated_cost_usd, planned.estimated_seconds
            )
        if twin:
            draft.join(twin, named)
        return planned.action != "reuse" or twin is not None

    for each in scope:
        cell = each.cell
        histories = draft.histories(each.target.attempt_fingerprint)
        planned, twin = needs.plan(
            cell, each.target, histories, named=cell, change=each.change, force=force
        )
        note(cell, cell, planned, twin)
        if each.change:
            known = {"changed_files": each.changed_files, "base": each.base_target}
            name = each.base.variant.name if each.base else None
            planned = planned.model_copy(update={**known, "base_variant": name})
        draft.cells[cell.key] = planned
    for each in scope:
        if each.change == "compared" and each.base and each.base_target:
            histories = draft.histories(each.base_target.attempt_fingerprint)
            if gate:
                planned, twin = needs.plan(each.base, each.base_target, histories, named=each.cell)
                if note(each.cell, each.base, planned, twin):
                    draft.base_cells[each.cell.key] = planned


def _add_confirmations(draft: _Draft, scope: list[Scoped]) -> None:
    """Plans those that stored trials already call for, and prices the ones that may come up."""
    compared = {each.cell.key: each for each in scope if each.change == "compared"}
    outcomes = (cell_outcome(draft.cells[key], draft.store.histories) for key in compared)
    for outcome in awaiting_confirmation(outcomes):
        key = outcome.planned.key
        each, count = compared[key], 0
        assert each.base and outcome.fresh
        for cell, side in zip((each.base, each.cell), outcome.fresh, strict=True):
            one, trials = (
                draft.estimator.per_trial(cell, side.target.attempt_fingerprint),
                len(side.missing),
            )
            cost = one.cost(trials)
            draft.add(each.cell, cell, trials, cost, trials * (one.seconds + one.grading_seconds))
            count += trials
        reason = f"{outcome.planned.reason}; its fall needs confirming"
        draft.cells[key] = outcome.planned.model_copy(
            update={"confirmations": count, "reason": reason}
        )
    for key, each in compared.items():
        if work := draft.works.get(key):
            cost = draft.estimator.per_trial(each.cell, each.target.attempt_fingerprint).cost(1)
            work.confirmation_usd = max(
                work.confirmation_usd, 2 * CONFIRMATION_TRIALS * (cost or 0)
            )


def _assigned(cells: dict[Key, PlannedCell], shard_of: dict[Key, str]) -> tuple[PlannedCell, ...]:
    return tuple(
        cell.model_copy(update={"shard": shard_of[key]}) if key in shard_of else cell
        for key, cell in cells.items()
    )
