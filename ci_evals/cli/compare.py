from typing import Any

import click

from ci_evals.cli import options


@click.command("compare")
@click.argument("a")
@click.argument("b")
@options.selectors
@options.overrides
@options.as_json
def command(a: str, b: str, as_json: bool, **selectors: Any) -> None:
    """Compare the variant B with the variant A.

    \b
    Example:
      ci-evals compare claude claude-agents-md
    """
    from ci_evals import api
    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.report.comparison import comparison_json, print_comparison

    comparison = api.compare(open_project(**selectors), a, b, progress=notes)
    if as_json:
        console.json(comparison_json(comparison))
    else:
        print_comparison(console, comparison)
