from typing import Any

import click

from ci_evals.cli import options


@click.command("show")
@options.selectors
@options.overrides
@options.as_json
@click.option("-k", "--k", "k", type=click.IntRange(1), help="The k of pass@k and pass^k.")
@click.option("--trials", is_flag=True, help="List each trial.")
@click.option(
    "--trial", type=options.NAME, metavar="ID", help="One trial's steps, patch and grader output."
)
def command(
    as_json: bool, k: int | None, trials: bool, trial: str | None, **selectors: Any
) -> None:
    """Show stored results.

    \b
    Example:
      ci-evals show --eval 'nextjs/*' --trials
    """
    from ci_evals import api
    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.report.detail import find_trial, print_detail
    from ci_evals.report.results_json import results_json
    from ci_evals.report.show import print_results
    from ci_evals.results.branch import open_store

    project = open_project(**selectors)
    if trial and as_json:
        console.json(find_trial(project, open_store(project, notes.note), trial))
    elif trial:
        print_detail(console, find_trial(project, open_store(project, notes.note), trial))
    elif as_json:
        console.json(results_json(api.results(project, progress=notes), k))
    else:
        print_results(console, api.results(project, progress=notes), k, trials=trials)
