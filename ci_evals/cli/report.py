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
    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.commands.report import report

    console.say(str(report(open_project(**selectors), output, plan_file, notes.note)))
