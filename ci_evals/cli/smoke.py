import click

from ci_evals.cli import options
from ci_evals.errors import EXIT_INCOMPLETE


@click.command("smoke")
@click.argument("experiment")
@click.option("--eval", "evals", multiple=True, metavar="GLOB", help="Default: the first eval.")
@click.option("--suite", "suites", multiple=True, metavar="GLOB", help="An eval of this suite.")
@click.option("--model", "models", multiple=True, metavar="GLOB", help="Default: the first model.")
@options.sandbox
@options.verbose
def command(
    experiment: str, sandbox: str | None, verbose: bool, **selectors: tuple[str, ...]
) -> None:
    """Run one live trial, and store nothing.

    \b
    Example:
      ci-evals smoke claude
    """
    from ci_evals.cli.startup import console, open_project
    from ci_evals.commands.smoke import smoke
    from ci_evals.report.detail import print_detail
    from ci_evals.report.progress import showing_progress

    project = open_project(None, experiments=(experiment,), **selectors)
    with showing_progress(console) as progress:
        detail = smoke(project, sandbox, progress, verbose=verbose)
    print_detail(console, detail)
    raise SystemExit(EXIT_INCOMPLETE if detail["status"] == "error" else 0)
