from pathlib import Path

import click

from ci_evals.cli import options


@click.command("sync")
@click.argument("ref", type=options.NAME, required=False)
def command(ref: str | None) -> None:
    """Pull evals from the repositories under [sync].

    With no REF it takes the commit in ci-evals.lock, if there is one. Name a REF to move on.

    \b
    Example:
      ci-evals sync canary
    """
    from ci_evals.cli.startup import console
    from ci_evals.commands.sync import sync

    for name, commit, count in sync(Path.cwd(), ref):
        console.say(f"evals/{name} is at {commit[:12]}. Evals in it: {count}.")
