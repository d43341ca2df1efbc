import click


@click.command("mend")
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
def command(dry_run: bool) -> None:
    """Mend the damaged records of the results branch.

    Each is restored from the branch's history or, if it was never sound there, dropped.

    \b
    Example:
      ci-evals mend --dry-run
    """
    from ci_evals.cli.startup import console, open_project
    from ci_evals.results.pushing import mend

    done = mend(open_project(), dry_run=dry_run)
    for path, what in done.items():
        console.say(f"{path} {'would be' if dry_run else 'is'} {what}.")
    if not done:
        console.say("No published record is damaged.")
