"""An assessment, with what else the store has to say about it."""

from ci_evals.analysis.assessment import Assessment, below_minimum
from ci_evals.analysis.statistics import mean
from ci_evals.analysis.summary import Summary
from ci_evals.model.plan import Selection
from ci_evals.results.cells import results_by_variant
from ci_evals.results.comparison import baseline_comparisons
from ci_evals.results.versions import moved_versions
from ci_evals.store.store import Store
from ci_evals.suite.project import Project


def summary_of(project: Project, store: Store, assessment: Assessment) -> Summary:
    """The summary of a whole plan. Minimum rates and baselines go by the whole suite."""
    whole, gate = project.reselected(Selection()), project.settings.gate
    planned = {cell.variant for cell in assessment.plan.cells}
    rates = {}
    if gate.min_pass_rate is not None:
        for variant, results in results_by_variant(whole, store, planned):
            if (
                rate := mean(e.current.count.rate for e in results if e.current.scored)
            ) is not None:
                rates[variant.name] = rate
    return Summary(
        assessment,
        below_minimum=below_minimum(gate, assessment.plan, rates),
        baselines=baseline_comparisons(whole, store.forgiving(), planned),
        moved=moved_versions(store, assessment.cells),
    )
