"""Taking bundles into the store, checked against the plan that they claim to answer."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from ci_evals.analysis.gate import CONFIRMATION_TRIALS
from ci_evals.analysis.results import metrics
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Plan
from ci_evals.model.trial import Attempt, now
from ci_evals.planning.needs import reused
from ci_evals.planning.results import results_by_variant
from ci_evals.store.bundle import Intake, add_bundle
from ci_evals.store.store import Store
from ci_evals.suite.project import Project


def take_bundles(store: Store, bundles: Sequence[Path], plan: Plan | None) -> Intake:
    intake = Intake()
    slots: dict[str, int] = {}
    for cell in plan.cells if plan else ():
        for target in filter(None, (cell.target, cell.base)):
            slots[target.attempt_fingerprint] = max(
                target.runs, slots.get(target.attempt_fingerprint, 0)
            )

    def planned(attempt: Attempt) -> bool:
        last = slots.get(attempt.fingerprint, 0)
        if last and attempt.slot <= (CONFIRMATION_TRIALS if attempt.confirmation else last):
            return True
        intake.refused.append(f"A trial of {attempt.variant} on {attempt.eval} is not in the plan.")
        return False

    for bundle in bundles:
        # With a plan, a folder that isn't there shows up as the shard that it should have held.
        if not bundle.is_dir() and (plan is None or bundle.exists()):
            raise UsageError(f"{bundle} is not a folder. Name the --output of a `ci-evals run`.")
    for bundle in bundles:
        add_bundle(store, bundle, intake, planned if plan else None)
    return intake


def plan_after_the_fact(project: Project, store: Store, intake: Intake) -> Plan:
    """For a merge with no plan: every cell that has trials, and nothing due."""
    cells = tuple(
        reused(Cell(variant, project.evals[cell.eval]), cell.current.target, cell.current.set)
        for variant, results in results_by_variant(project, store)
        for cell in results
        if cell.current.trials
    )
    newest = intake.earliest - timedelta(microseconds=1) if intake.earliest else now()
    return Plan(cells=cells, shards=(), newest_known=newest)


def below_minimum(project: Project, store: Store, plan: Plan) -> dict[str, float]:
    """Over each variant's whole suite, since a change may touch only its hardest evals."""
    gate = project.settings.gate
    if gate.min_pass_rate is None or not gate.enabled or plan.hold:
        return {}
    planned = {cell.variant for cell in plan.cells}
    rates = {
        variant.name: metrics([cell.current for cell in results]).rate
        for variant, results in results_by_variant(project, store, planned)
    }
    return {
        n: rate
        for n, rate in rates.items()
        if rate is not None and rate < gate.min_pass_rate - 1e-9
    }
