"""Summing the store up after a merge."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from ci_evals.analysis.export import Column
from ci_evals.analysis.outcome import CellOutcome, Outcome, outcome_of
from ci_evals.analysis.statistics import mean
from ci_evals.analysis.tally import tally
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Plan
from ci_evals.model.trial import now
from ci_evals.planning.needs import reused
from ci_evals.planning.results import column_of, results_by_variant
from ci_evals.store.bundle import Intake
from ci_evals.store.store import Store
from ci_evals.suite.project import Project


@dataclass
class Survey:
    """What a merge needs to know of the whole store, from one reading of it."""

    columns: list[Column] = field(default_factory=list)
    rates: dict[str, float] = field(default_factory=dict)
    cells: list[CellOutcome] = field(default_factory=list)
    """With no plan: every cell that has trials."""


def survey(project: Project, store: Store, plan: Plan | None) -> Survey:
    found = Survey()
    for variant, results in results_by_variant(project, store):
        found.columns.append(column_of(variant, results))
        rate = mean(cell.current.count.rate for cell in results if cell.current.scored)
        found.rates |= {} if rate is None else {variant.name: rate}
        for cell in (each for each in results if plan is None and each.current.trials):
            state = cell.current
            planned = reused(Cell(variant, project.evals[cell.eval]), state.target, state.set)
            found.cells.append(CellOutcome(planned, tally(state)))
    return found


def outcome_with_no_plan(cells: Sequence[CellOutcome], intake: Intake) -> Outcome:
    """Nothing was due, and what the bundles added is what was spent."""
    newest = intake.earliest - timedelta(microseconds=1) if intake.earliest else now()
    plan = Plan(cells=tuple(each.planned for each in cells), shards=(), newest_known=newest)
    return outcome_of(plan, cells)
