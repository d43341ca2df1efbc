"""Making a plan."""

from collections.abc import Sequence

from ci_evals.analysis.assessment import awaiting_confirmation
from ci_evals.analysis.cell_assessment import assess_cell
from ci_evals.analysis.pairs import LOOKS
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Hold, Plan, PlannedCell, RemovedCell
from ci_evals.model.trial import Ending, total
from ci_evals.planning.builder import CellKey, PlanBuilder
from ci_evals.planning.changed_files import with_changed_files
from ci_evals.planning.estimates import Estimator
from ci_evals.planning.missing import MissingTrials
from ci_evals.planning.runnable import runnable_cells, spending_notices
from ci_evals.planning.scope import CellChange, Changes
from ci_evals.planning.shards import describe_shards, make_shards
from ci_evals.store.store import Store
from ci_evals.suite.fingerprints import Fingerprinter, agent_digest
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
    set_id: str | None = None,
) -> Plan:
    """Works out what has to run, what it may cost, and how to divide it into shards.

    It takes the selected cells or, given the commit `base`, those that differ from it. For each it
    plans the trials and grades that the store lacks, and for the gate, those of the base too.
    `holds` are the grounds on which the plan may be kept from starting, and `approved` lifts the
    budget to fit the estimate. `set_id` names the sets that `force` starts.
    """
    cells, notices = runnable_cells(project)
    scope, removed, left_out = _scope(project, store, cells, base, notices)
    gate = base is not None and project.settings.gate.enabled
    builder = PlanBuilder(store, Estimator(project, store))
    _add_trials(builder, scope, gate=gate, force=force, set_id=set_id)
    if gate:
        _add_confirmations(builder, scope, project.settings.gate.max_cost_increase)
    groups = list(dict.fromkeys(builder.groups.values()))
    estimate = total([cost for group in groups for cost in group.costs])
    budget = project.settings.budget.run_usd
    at_most = sum(cost or 0 for group in groups for cost in group.costs)
    at_least = sum(cost or 0 for cost in builder.least_costs)
    hold: Hold | None = next((each for each in holds if groups and each != "budget"), None)
    if budget and approved:
        budget = max(budget, at_most * _APPROVED_MARGIN)
    elif budget and at_most > budget and not hold:
        hold = "budget" if "budget" in holds and at_least > budget else None
        if not hold:
            notices.append(f"The estimate is above `run_usd`, so the run may stop at ${budget:g}.")
    if hold != "untrusted":
        paying = {each.name: each for each in builder.paying}
        notices += dict.fromkeys(spending_notices(project, paying.values()))
    parts = [] if hold else make_shards(groups)
    shard_of = {cell.key: name for name, own in parts for group in own for cell in group.cells}
    shards = describe_shards(parts, budget)
    return Plan(
        base=base,
        estimated_cost_usd=estimate,
        least_cost_usd=total(builder.least_costs),
        estimated_seconds=max((each.estimated_seconds for each in shards), default=0),
        cells=_assigned(builder.cells, shard_of),
        shards=tuple(shards),
        base_cells=_assigned(builder.base_cells, shard_of),
        removed=tuple(removed),
        selection=project.selection,
        gate=gate,
        budget_usd=budget,
        hold=hold,
        notices=(*project.notices, *notices),
        newest_known=builder.newest,
        stored=builder.stored(),
        left_out=left_out,
        max_cost_increase=project.settings.gate.max_cost_increase,
    )


def _scope(
    project: Project, store: Store, cells: list[Cell], base: str | None, notices: list[str]
) -> tuple[list[CellChange], list[RemovedCell], int]:
    """The plan's cells, those that the change removes, and how many the selectors leave out."""
    if base is None:
        target = Fingerprinter(project.settings).target
        return [CellChange(cell, target(cell)) for cell in cells], [], 0
    before = load_base(project, base)
    notices += before.notices
    old, new = (each.settings.publish.branch for each in (before, project))
    if old and old != new:
        notices.append(
            f"`publish.branch` changed, so the results on `{old}` no longer count, and all would "
            "be paid for again. Copy that branch to the new name before you merge."
        )
    if set(project.settings.replay.ignore) - set(before.settings.replay.ignore):
        notices.append("New patterns in `replay.ignore` apply only once they are merged.")
    changes = Changes(project, before, store)
    return (
        with_changed_files(changes.of(cells), project, base),
        changes.removed(),
        changes.left_out(),
    )


def _add_trials(
    builder: PlanBuilder,
    scope: list[CellChange],
    *,
    gate: bool,
    force: bool,
    set_id: str | None,
) -> None:
    """Plans what each cell lacks, and then what the gate lacks of each cell's base."""
    needs = MissingTrials(builder.store, builder.estimator, set_id)
    for each in scope:
        cell = each.cell
        histories = builder.histories(each.target.attempt_fingerprint)
        planned, shares_with = needs.plan(
            cell,
            each.target,
            histories,
            listed_as=cell,
            change=each.change,
            force=force,
            base=each.base_target,
            base_runs=_base_slots_to_run(builder, each) if gate else 0,
        )
        builder.add_work(cell, cell, planned, shares_with)
        if each.change:
            known = {"changed_files": each.changed_files, "base": each.base_target}
            planned = planned.model_copy(update=known | _base_fields(each))
        builder.cells[cell.key] = planned
    for each in scope:
        if each.change == "compared" and each.base and each.base_target:
            histories = builder.histories(each.base_target.attempt_fingerprint)
            if gate:
                planned, shares_with = needs.plan(
                    each.base, each.base_target, histories, listed_as=each.cell
                )
                if builder.add_work(each.cell, each.base, planned, shares_with):
                    builder.base_cells[each.cell.key] = planned


def _base_slots_to_run(builder: PlanBuilder, change: CellChange) -> int:
    """How many slots the gate will run, and so record, for a base that has no trials yet."""
    base, head = change.base, change.cell
    if change.change != "compared" or not (base and change.base_target):
        return 0
    ours, theirs = head.variant, base.variant
    same_model = theirs.agent == ours.agent and theirs.model == ours.model
    stored = builder.store.histories(change.base_target.attempt_fingerprint)
    return change.base_target.runs if same_model and not stored else 0


def _base_fields(scoped: CellChange) -> dict[str, object]:
    if scoped.base is None:
        return {}
    ours, theirs = scoped.cell.variant, scoped.base.variant
    excused: list[Ending] = ["setup_fault"]
    if agent_digest(ours) != agent_digest(theirs):
        excused.append("provider_refusal")
    if ours.provider != theirs.provider:
        excused.append("account_refusal")
    return {
        "before": scoped.before_target,
        "base_variant": theirs.name,
        "base_eval": scoped.base.eval.name,
        "excused": tuple(excused),
    }


def _add_confirmations(
    builder: PlanBuilder, scope: list[CellChange], max_cost_increase: float | None
) -> None:
    """Plans the confirmation trials that stored ones call for, and prices possible ones."""
    compared = {each.cell.key: each for each in scope if each.change == "compared"}
    assessments = [assess_cell(builder.cells[key], builder.store.histories) for key in compared]
    for found, wanted, sides in awaiting_confirmation(
        assessments, max_cost_increase, running=False
    ):
        key = found.planned.key
        each, count = compared[key], builder.cells[key].confirmations
        assert each.base
        for cell, side in zip((each.base, each.cell), sides, strict=True):
            one = builder.estimator.per_trial(cell, side.target.attempt_fingerprint)
            trials = side.missing
            cost = one.cost(trials) if wanted.method == "fresh" else one.cost(0, trials)
            seconds = trials * (one.seconds + one.grading_seconds)
            builder.add(each.cell, cell, trials, (cost, cost), seconds)
            count += trials
        reason = f"{found.planned.reason}; its result needs confirming"
        builder.cells[key] = found.planned.model_copy(
            update={"confirmations": count, "reason": reason}
        )
    for key, each in compared.items():
        if group := builder.groups.get(key):
            cost = builder.estimator.per_trial(each.cell, each.target.attempt_fingerprint).cost(1)
            group.confirmation_usd = max(
                group.confirmation_usd, 2 * LOOKS["fresh"][0] * (cost or 0)
            )


def _assigned(
    cells: dict[CellKey, PlannedCell], shard_of: dict[CellKey, str]
) -> tuple[PlannedCell, ...]:
    return tuple(
        cell.model_copy(update={"shard": shard_of[key]}) if key in shard_of else cell
        for key, cell in cells.items()
    )
