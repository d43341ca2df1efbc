"""`compare`: two variants side by side."""

from collections.abc import Callable

from ci_evals.analysis.metrics import Comparison
from ci_evals.errors import UsageError, suggest
from ci_evals.results.branch import open_store
from ci_evals.results.cells import compare_variants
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
    found = compare_variants(project, open_store(project, note), a, b)
    if found is None:
        raise UsageError(
            f"`{a}` and `{b}` have no eval with current results in common. Run both with "
            "`ci-evals run`."
        )
    return found
