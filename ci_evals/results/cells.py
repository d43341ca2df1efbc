"""The stored results of a project's cells as they are now, for showing and exporting."""

from collections.abc import Collection, Iterator

from ci_evals.agents.registry import find_agent
from ci_evals.analysis.metrics import CellResult, past_versions
from ci_evals.analysis.slots import cell_trials
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Target
from ci_evals.model.trial import History
from ci_evals.model.variant import Variant
from ci_evals.results.export import Column, row_of
from ci_evals.store.imported import ImportedRow
from ci_evals.store.store import Store
from ci_evals.suite.fingerprints import Fingerprinter
from ci_evals.suite.project import Project
from ci_evals.suite.selection import select_cells


def results_by_variant(
    project: Project, store: Store, only: Collection[str] | None = None
) -> Iterator[tuple[Variant, list[CellResult]]]:
    """The results of the selected cells, a variant at a time to bound the memory used."""
    fingerprinter = Fingerprinter(project.settings)
    for variant in project.variants.values():
        cells = select_cells([variant], project.evals.values(), project.selection)
        if cells and (only is None or variant.name in only):
            imported = store.imported(variant.name)
            yield variant, [_result(e, fingerprinter.target(e), store, imported) for e in cells]


def _result(
    cell: Cell, target: Target, store: Store, imported: dict[str, ImportedRow]
) -> CellResult:
    current = cell_trials(store.histories(target.attempt_fingerprint), target)
    if current.scored:
        return CellResult(*cell.key, current)
    if versions := past_versions(all_histories(cell, target, store), target):
        return CellResult(*cell.key, current, outdated=versions[-1])
    return CellResult(*cell.key, current, imported=imported.get(cell.eval.name))


def all_histories(cell: Cell, target: Target, store: Store) -> list[History]:
    """The attempts of every version of a cell's inputs, except unreadable versions."""
    past = store.forgiving()
    fingerprints = {*store.versions(cell), target.attempt_fingerprint}
    return [each for fingerprint in sorted(fingerprints) for each in past.histories(fingerprint)]


def harness_of(variant: Variant) -> str:
    """The display name of a variant's agent."""
    agent = find_agent(variant.agent)
    return agent.TRAITS.title if agent else variant.agent


def column_of(variant: Variant, results: list[CellResult]) -> Column:
    return Column(variant, harness_of(variant), [row_of(each) for each in results])


def export_columns(project: Project, store: Store) -> list[Column]:
    return [column_of(*each) for each in results_by_variant(project, store)]
