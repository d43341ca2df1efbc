import os
from pathlib import Path

import click

from ci_evals.cli import options


@click.command("init")
@click.option(
    "--install-from",
    metavar="SOURCE",
    help="A pinned git URL or a path for the workflow to install. Default: as this copy was.",
)
@click.option("--branch", type=options.NAME, help="The default branch, if it isn't found.")
@click.option(
    "--update-workflow",
    is_flag=True,
    help="Write the workflow again. An edited one is kept beside it.",
)
@click.option("--force", is_flag=True, help="Overwrite every file that init writes.")
def command(
    install_from: str | None, branch: str | None, update_workflow: bool, force: bool
) -> None:
    """Add settings, a starter eval, an experiment and the workflow.

    \b
    Example:
      ci-evals init --install-from git+https://github.com/OWNER/ci-evals@COMMIT
    """
    from ci_evals.cli.startup import console
    from ci_evals.commands.init import initialise
    from ci_evals.github.workflow import is_reachable

    done = initialise(
        Path.cwd(), install_from, branch, force=force, update_workflow=update_workflow
    )
    for path in done.written:
        console.say(f"Wrote {os.path.relpath(path)}")
    for path in done.kept:
        console.say(f"Kept  {os.path.relpath(path)}, which exists")
    if any(path.suffix == ".yml" for path in done.kept):
        console.say("That workflow may not run this project. --update-workflow replaces it.")
    if not is_reachable(done.source) and any(path.suffix == ".yml" for path in done.written):
        console.say(
            f"\nThe workflow installs ci-evals from {done.source}, which GitHub's runners can't "
            "reach. Before you push, run:\n  ci-evals init --update-workflow --install-from "
            "git+https://github.com/OWNER/ci-evals@COMMIT"
        )
    if done.set_aside:
        console.say(
            f"\nThe old workflow may have been edited by hand, so it is kept as "
            f"{os.path.relpath(done.set_aside)}, which Actions ignores. Carry over what you need, "
            f"and delete it.\n\n{done.difference}"
        )
    if done.problems:
        console.note(f"Mend this, and then run `init --update-workflow`: {done.problems[0]}")
    console.say("\nNext:")
    for number, step in enumerate(done.next_steps, 1):
        console.say(f"  {number}. {step}")
