"""Making a plan."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from ci_evals.analysis.gate import CONFIRMATION_TRIALS
from ci_evals.analysis.outcome import awaiting_confirmation, cell_outcome
from ci_evals.config.cache import cache_folder
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Hold, Plan, PlannedCell, RemovedCell
from ci_evals.model.trial import Ending, total
from ci_evals.planning.checks import runnable_cells, spending_notices
from ci_evals.planning.draft import Draft, Key
from ci_evals.planning.estimates import Estimator
from ci_evals.planning.explain import explained
from ci_evals.planning.fingerprints import Fingerprinter, agent_digest
from ci_evals.planning.needs import Needs, reused
from ci_evals.planning.scope import Scoped, changed_scope, whole_scope
from ci_evals.planning.settled import FEWEST_CELLS, settled_since
from ci_evals.planning.shards import describe_shards, make_shards
from ci_evals.store.store import Store
from ci_evals.suite.project import Project, load_base

# An approved plan may spend this much of its estimate, for retries and confirmation.
_APPROVED_MARGIN = 1.5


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
    scope, removed = _scope(project, store, cells, base, notices)
    gate = base is not None and project.settings.gate.enabled
    draft = Draft(store, Estimator(project, store))
    settled: Sequence[datetime | None] = [None] * len(scope)
    if base is None and not force and len(scope) >= FEWEST_CELLS:
        targets = [each.target for each in scope]
        settled = settled_since(cache_folder(project.environment), store, targets)
    _add_trials(draft, scope, settled, gate=gate, force=force)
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
    project: Project, store: Store, cells: list[Cell], base: str | None, notices: list[str]
) -> tuple[list[Scoped], list[RemovedCell]]:
    printer = Fingerprinter(project.settings)
    if base is None:
        return whole_scope(cells, printer), []
    before = load_base(project, base)
    notices += before.notices
    scope, removed = changed_scope(cells, project, before, printer)
    with ThreadPoolExecutor() as pool:
        if scope:
            # The store is listed while git is asked what changed.
            pool.submit(store.index)
        return explained(scope, project, base), removed


def _add_trials(
    draft: Draft,
    scope: list[Scoped],
    settled: Sequence[datetime | None],
    *,
    gate: bool,
    force: bool,
) -> None:
    needs = Needs(draft.store, draft.estimator)
    for each, since in zip(scope, settled, strict=True):
        cell = each.cell
        if since:
            draft.cells[cell.key] = reused(cell, each.target)
            draft.saw(since)
            continue
        histories = draft.histories(each.target.attempt_fingerprint)
        planned, twin = needs.plan(
            cell, each.target, histories, named=cell, change=each.change, force=force
        )
        draft.note(cell, cell, planned, twin)
        if each.change:
            known = {"changed_files": each.changed_files, "base": each.base_target}
            planned = planned.model_copy(update=known | _of_base(each))
        draft.cells[cell.key] = planned
    for each in scope:
        if each.change == "compared" and each.base and each.base_target:
            histories = draft.histories(each.base_target.attempt_fingerprint)
            if gate:
                planned, twin = needs.plan(each.base, each.base_target, histories, named=each.cell)
                if draft.note(each.cell, each.base, planned, twin):
                    draft.base_cells[each.cell.key] = planned


def _of_base(scoped: Scoped) -> dict[str, object]:
    if scoped.base is None:
        return {}
    ours, theirs = scoped.cell.variant, scoped.base.variant
    excused: list[Ending] = ["setup_fault"]
    if agent_digest(ours) != agent_digest(theirs):
        excused.append("provider_refusal")
    if ours.provider != theirs.provider:
        excused.append("account_refusal")
    return {
        "base_variant": theirs.name,
        "base_eval": scoped.base.eval.name,
        "excused": tuple(excused),
    }


def _add_confirmations(draft: Draft, scope: list[Scoped]) -> None:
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
                side.missing,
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
