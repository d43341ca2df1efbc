from pathlib import Path

import click

from ci_evals.cli import options
from ci_evals.errors import UsageError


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
    from ci_evals.config.lock import LOCK_FILE, lock_text
    from ci_evals.config.secrets import load_environment
    from ci_evals.config.settings import load_settings
    from ci_evals.git.repository import find_repository
    from ci_evals.git.tree import WorkingTree
    from ci_evals.store.writing import replace_file
    from ci_evals.suite.project import find_root
    from ci_evals.suite.synced import fill_folders

    # Only the settings are loaded, since a project whose lock file is out of date doesn't load.
    root = find_root(Path.cwd())
    tree = WorkingTree(root, find_repository(root))
    settings = load_settings(tree)
    if not settings.sync:
        raise UsageError(
            "ci-evals.toml has nothing to sync. Add [sync.<name>] with `repo` and `ref`."
        )
    for name, lock, count in fill_folders(root, tree, settings, load_environment(root), ref):
        replace_file(root / LOCK_FILE, lock_text(lock))
        console.say(f"evals/{name} is at {lock[name].commit[:12]}. Evals in it: {count}.")
