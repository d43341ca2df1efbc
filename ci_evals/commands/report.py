"""`report`: writing the static site."""

from collections.abc import Callable
from pathlib import Path

from ci_evals.analysis.assessment import assess
from ci_evals.planning.plan_file import adopted_folder, read_plan
from ci_evals.report.site import write_site
from ci_evals.results.branch import open_store
from ci_evals.results.summary import summary_of
from ci_evals.suite.project import Project


def report(
    project: Project, folder: Path | None, plan_file: Path | None, note: Callable[[str], None]
) -> Path:
    """Writes the site to `folder`, or else to report/, and returns the page to open."""
    store, summary = open_store(project, note), None
    if plan_file:
        plan, store = read_plan(plan_file), store.reading_also(adopted_folder(plan_file))
        # The plan's overrides decide which trials its cells have. Its selectors narrow nothing.
        narrowing = {"experiments", "evals", "suites", "models", "limit"}
        overrides = plan.selection.model_dump(exclude=narrowing, exclude_defaults=True)
        project = project.reselected(project.selection.model_copy(update=overrides))
        summary = summary_of(project, store, assess(plan, store.histories))
    return write_site(project, store.forgiving(), folder or project.root / "report", summary)
