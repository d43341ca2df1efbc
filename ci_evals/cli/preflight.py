from typing import Any

import click

from ci_evals.cli import options
from ci_evals.errors import EXIT_REFUSED


@click.command("preflight")
@options.selectors
@options.sandbox
@options.verbose
@click.option("--live", is_flag=True, help="Also send each model a request of a few tokens.")
def command(sandbox: str | None, verbose: bool, live: bool, **selectors: Any) -> None:
    """Check the config, keys, sandbox and tools that a run needs.

    \b
    Example:
      ci-evals preflight --experiment claude --live
    """
    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.commands.preflight import preflight

    failures = 0
    for check in preflight(open_project(**selectors), sandbox, notes, live=live, verbose=verbose):
        failures += not check.ok
        detail = f": {check.detail}" if check.detail else ""
        console.say(f"{'ok    ' if check.ok else 'FAILED'}  {check.name}{detail}")
    raise SystemExit(EXIT_REFUSED if failures else 0)
