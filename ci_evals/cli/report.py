from pathlib import Path
from typing import Any

import click

from ci_evals.cli import options


@click.command("report")
@options.selectors
@options.overrides
@click.option("--output", type=options.FOLDER, help="The site's folder. Default: report/.")
@click.option(
    "--plan", "plan_file", type=options.FILE, help="Add this plan's comparison with its base."
)
def command(output: Path | None, plan_file: Path | None, **selectors: Any) -> None:
    """Write a static site with every result.

    \b
    Example:
      ci-evals report --output site
    """
    from ci_evals.analysis.assessment import assess
    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.planning.plan_file import adopted_folder, read_plan
    from ci_evals.report.site import write_site
    from ci_evals.results.branch import open_store
    from ci_evals.results.summary import summary_of

    project = open_project(**selectors)
    store, summary = open_store(project, notes.note), None
    if plan_file:
        plan, store = read_plan(plan_file), store.reading_also(adopted_folder(plan_file))
        # The plan's overrides decide which trials its cells have. Its selectors narrow nothing.
        narrowing = {"experiments", "evals", "suites", "models", "limit"}
        overrides = plan.selection.model_dump(exclude=narrowing, exclude_defaults=True)
        project = project.reselected(project.selection.model_copy(update=overrides))
        summary = summary_of(project, store, assess(plan, store.histories))
    page = write_site(project, store.forgiving(), output or project.root / "report", summary)
    console.say(str(page))
