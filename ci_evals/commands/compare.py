"""`compare`: two variants side by side."""

from collections.abc import Callable

from ci_evals.errors import UsageError, suggest
from ci_evals.results.branch import open_store
from ci_evals.results.cells import results_by_variant
from ci_evals.results.comparison import Comparison, compare_results
from ci_evals.suite.project import Project
from ci_evals.suite.selection import check_selection


def compare(project: Project, a: str, b: str, note: Callable[[str], None]) -> Comparison:
    """The gate's statistics for the variant `b`, with `a` as its base."""
    check_selection(project.variants.values(), project.evals.values(), project.selection)
    for name in (a, b):
        if name not in project.variants:
            own = [each.name for each in project.variants.values() if each.experiment == name]
            hint = f"It has several: {', '.join(own)}." if own else suggest(name, project.variants)
            raise UsageError(f"`{name}` is not a variant. {hint}")
    store = open_store(project, note)
    found = {variant.name: cells for variant, cells in results_by_variant(project, store, {a, b})}
    return compare_results((a, b), found.get(a, []), found.get(b, []))
