"""`show`: reading the stored results of the selected cells, or of one trial."""

from collections.abc import Callable

from ci_evals.analysis.metrics import CellResult
from ci_evals.analysis.slots import as_last_graded
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.report.detail import DETAIL_FILES, trial_detail
from ci_evals.report.results_json import Json
from ci_evals.results.branch import open_store
from ci_evals.results.cells import all_histories, results_by_variant
from ci_evals.store.store import Store
from ci_evals.suite.project import Project
from ci_evals.suite.selection import check_selection


def cell_results(project: Project, store: Store) -> list[CellResult]:
    """The selected cells, each with its current trials."""
    check_selection(project.variants.values(), project.evals.values(), project.selection)
    return [cell for _, cells in results_by_variant(project, store) for cell in cells]


def find_trial(project: Project, trial_id: str, note: Callable[[str], None]) -> Json:
    """The steps, patch and grader output of one trial of any version of the selected cells."""
    store = open_store(project, note)
    for cell in cell_results(project, store):
        target = cell.shown.target
        versions = all_histories(
            Cell(project.variants[cell.variant], project.evals[cell.eval]), target, store
        )
        for history in (each for each in versions if each.attempt.id == trial_id):
            store.fetch([history.attempt], DETAIL_FILES)
            return trial_detail(store, as_last_graded(history, target), target.pricing)
    raise UsageError(
        f"There is no trial `{trial_id}`. `ci-evals show --trials` lists the current ones, and "
        "`ci-evals pull` brings in a pull request's."
    )
