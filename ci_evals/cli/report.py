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
    from ci_evals.cli.session import console, notes, open_project
    from ci_evals.github.published import open_store
    from ci_evals.report.site import write_site

    project = open_project(**selectors)
    store = open_store(project, notes.note)
    console.say(str(write_site(project, store, output or project.root / "report")))
