import click

from ci_evals.errors import EXIT_REFUSED


@click.command("export")
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if the file is out of date.")
@click.option("--force", is_flag=True, help="Write it even if that empties the board.")
def command(check: bool, force: bool) -> None:
    """Write agent-results.json from the store.

    \b
    Example:
      ci-evals export --check
    """
    from ci_evals import api
    from ci_evals.cli.startup import console, notes, open_project

    current = api.export(open_project(), write=not check, force=force, progress=notes)
    if check and not current:
        console.say("agent-results.json is out of date. Run `ci-evals export`.")
        raise SystemExit(EXIT_REFUSED)
    console.say("agent-results.json is up to date." if current else "Wrote agent-results.json.")
