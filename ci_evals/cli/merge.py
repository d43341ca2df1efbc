from pathlib import Path

import click

from ci_evals.cli import options
from ci_evals.errors import EXIT_INCOMPLETE, EXIT_REFUSED


@click.command("merge")
@click.argument("bundles", nargs=-1, type=click.Path(path_type=Path), metavar="[DIR]...")
@click.option("--plan", "plan_file", type=options.FILE, help="Check the bundles against this plan.")
@click.option("--summary", "summary_file", type=options.FILE, help="Write the Markdown here.")
@click.option("--junit", type=options.FILE, help="Write JUnit XML here.")
@click.option("--comment", is_flag=True, help="Post the summary on the pull request.")
@click.option("--publish", is_flag=True, help="Commit and push the results, then revalidate.")
def command(
    bundles: tuple[Path, ...],
    plan_file: Path | None,
    summary_file: Path | None,
    junit: Path | None,
    comment: bool,
    publish: bool,
) -> None:
    """Add bundles to the store, export, and give the verdict.

    Exits 1 for a confirmed regression, and 3 if a planned trial has no score.

    \b
    Example:
      ci-evals merge bundles --plan plan.json --summary summary.md
    """
    from ci_evals import api
    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.report.junit import junit_xml
    from ci_evals.report.terminal import print_summary
    from ci_evals.store.writing import replace_file

    project = open_project()
    merged = api.merge(
        project, bundles, plan=plan_file, comment=comment, publish=publish, progress=notes
    )
    print_summary(console, merged.summary)
    for failure in merged.failures:
        console.note(f"Error: {failure}")
    if summary_file:
        replace_file(summary_file, merged.markdown)
    if junit:
        replace_file(junit, project.scrubber.text(junit_xml(merged.summary)))
    if merged.summary.refused:
        raise SystemExit(EXIT_REFUSED)
    raise SystemExit(EXIT_INCOMPLETE if merged.summary.incomplete or merged.failures else 0)
