from pathlib import Path
from typing import Any

import click

from ci_evals.cli import options


@click.command("report")
@options.selectors
@options.overrides
@click.option("--output", type=options.FOLDER, help="The site's folder. Default: report/.")
def command(output: Path | None, **selectors: Any) -> None:
    """Write a static site with every result.

    \b
    Example:
      ci-evals report --output site
    """
    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.commands.report import report

    console.say(str(report(open_project(**selectors), output, notes.note)))
