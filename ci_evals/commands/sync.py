"""`sync`: pulling evals from other repositories."""

from collections.abc import Iterator
from pathlib import Path

from ci_evals.config.secrets import load_environment
from ci_evals.config.settings import load_settings
from ci_evals.errors import UsageError
from ci_evals.git.repository import find_repository
from ci_evals.git.tree import WorkingTree
from ci_evals.store.writing import replace_file
from ci_evals.suite.project import find_root
from ci_evals.suite.synced import LOCK_FILE, fill_folders, lock_text


def sync(start: Path, ref: str | None) -> Iterator[tuple[str, str, int]]:
    """Fills each synced folder, and yields its name, its commit and its number of evals.

    It loads only the settings, since a project whose lock file is out of date doesn't load.
    """
    root = find_root(start)
    tree = WorkingTree(root, find_repository(root))
    settings = load_settings(tree)
    if not settings.sync:
        raise UsageError(
            "ci-evals.toml has nothing to sync. Add [sync.<name>] with `repo` and `ref`."
        )
    for name, lock, count in fill_folders(root, tree, settings, load_environment(root), ref):
        replace_file(root / LOCK_FILE, lock_text(lock))
        yield name, lock[name].commit, count
