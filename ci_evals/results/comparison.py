"""Reading the results of variants that are to be compared."""

from collections.abc import Collection

from ci_evals.analysis.comparison import Comparison as Comparison
from ci_evals.analysis.comparison import compare_results
from ci_evals.results.cells import results_by_variant
from ci_evals.results.export import baseline_of
from ci_evals.store.store import Store
from ci_evals.suite.project import Project


def compare_variants(project: Project, store: Store, a: str, b: str) -> Comparison | None:
    """The variant `b` with `a` as its base, or None if they share no eval with current results."""
    found = {variant.name: cells for variant, cells in results_by_variant(project, store, {a, b})}
    return compare_results((a, b), found.get(a, []), found.get(b, []))


def baseline_comparisons(
    project: Project, store: Store, names: Collection[str]
) -> list[Comparison]:
    """Each variant with its `baseline`, if either of them is among `names`."""
    found = (
        compare_variants(project, store, base.name, variant.name)
        for variant in project.variants.values()
        if (base := baseline_of(variant, project.variants))
        and (base.name in names or variant.name in names)
    )
    return list(filter(None, found))
