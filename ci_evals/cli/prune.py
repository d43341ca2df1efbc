from collections.abc import Mapping

import click

from ci_evals.cli import options
from ci_evals.errors import UsageError


@click.command("prune")
@click.option(
    "--keep-gb",
    type=options.Amount(0, 1e6),
    default=0,
    help="Keep this much of the most recently used layers and tools.",
)
@click.option(
    "--older-than",
    "days",
    type=click.IntRange(0, 100_000),
    metavar="DAYS",
    help="Also remove outdated results of this age.",
)
@click.option(
    "--published",
    is_flag=True,
    help="Instead, drop the files of outdated trials on the results branch. Their scores stay.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def command(keep_gb: float, days: int | None, published: bool, dry_run: bool) -> None:
    """Remove cached layers and tools and, given an age, outdated results.

    The next run builds its layers afresh, with the newest versions that their manifests allow.

    \b
    Example:
      ci-evals prune --keep-gb 5 --older-than 90
    """
    from datetime import timedelta

    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.commands.prune import prune_cache, prune_published, prune_results

    project, verb = open_project(), "Would remove" if dry_run else "Removed"
    if published:
        if days is None:
            raise UsageError("--published needs an age. Add --older-than DAYS.")
        done = prune_published(project, timedelta(days=days), dry_run=dry_run)
        console.say(
            f"{verb} the files of outdated trials on `{done.branch}`: {done.trials.total()}."
        )
        _print_counts(done.trials)
        for problem in done.unreadable:
            console.note(f"Not pruned: {problem}")
        return
    lines = list(prune_cache(project, int(keep_gb * 2**30), dry_run=dry_run))
    console.say("\n  ".join([f"{verb} from the cache:", *(lines or ["nothing."])]))
    if days is not None:
        counts = prune_results(project, timedelta(days=days), notes.note, dry_run=dry_run)
        console.say(f"{verb} outdated trials: {counts.total()}.")
        _print_counts(counts)


def _print_counts(counts: Mapping[str, int]) -> None:
    from ci_evals.cli.startup import console

    for folder, count in sorted(counts.items()):
        console.say(f"  {folder}: {count}")
