import click

from ci_evals.errors import EXIT_INCOMPLETE


@click.command("migrate")
@click.option(
    "--fresh-history",
    is_flag=True,
    help="Also replace the branch's history with one commit, which makes clones small.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would move.")
def command(fresh_history: bool, dry_run: bool) -> None:
    """Move the results branch over to format 2.

    Every trial is kept whole. No other command needs this, since all read both formats.

    \b
    Example:
      ci-evals migrate --fresh-history
    """
    from ci_evals.cli.startup import console, open_project
    from ci_evals.results.pushing import repack, results_destination
    from ci_evals.store.repacking import plan_migration

    to, subject = results_destination(open_project(), "`migrate`"), "Pack the eval results"
    done = repack(to, plan_migration, subject, dry_run=dry_run, fresh_history=fresh_history)
    verb = "Would move" if dry_run else "Moved"
    console.say(f"{verb} into packs on `{done.branch}`: {done.trials.total():,} trials.")
    if fresh_history:
        console.say(f"Its history {'would start' if dry_run else 'starts'} afresh.")
    elif done.trials:
        console.say("Clones still get their files from the branch's history. See --fresh-history.")
    for problem in done.unreadable:
        console.note(f"Not moved: {problem}")
    raise SystemExit(EXIT_INCOMPLETE if done.unreadable else 0)
