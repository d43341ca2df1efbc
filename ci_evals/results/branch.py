"""Reading the results that a branch holds, when they aren't in the checkout."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from ci_evals.config.event import current_event
from ci_evals.config.host import cache_folder
from ci_evals.errors import PublishError
from ci_evals.git.remote import Remote
from ci_evals.git.repository import CommandError, Repository
from ci_evals.sandbox.cache import remove_tree
from ci_evals.sandbox.registry import check_kind
from ci_evals.store.layout import RESULTS_FOLDER
from ci_evals.store.store import Store
from ci_evals.suite.project import Project

_KEPT_SECONDS = 24 * 3600


def results_branch(project: Project) -> str | None:
    """The branch whose published results count beside the checkout's own, if any.

    On a push, an earlier run may have published to the branch since this commit was made.
    """
    event = current_event(project.environment)
    return project.settings.publish.branch or (event.branch if event else None)


def open_store(project: Project, note: Callable[[str], None]) -> Store:
    """The project's store: results/, and what is published on its results branch."""
    # Under a misspelt name, no stored trial would count.
    check_kind(project.settings.sandbox, "ci-evals.toml: `sandbox`")
    store = Store(project.root / RESULTS_FOLDER)
    branch, repository = results_branch(project), project.repository
    if not branch or not repository:
        return store
    remote = Remote(repository, project.environment)
    try:
        if remote.exists:
            remote.fetch_branch(branch)
    except CommandError as error:
        problem = f"Could not fetch the results on `{branch}`: {error}"
        if current_event(project.environment):
            raise PublishError(
                f"{problem}\nGive this step GITHUB_TOKEN, or run it again."
            ) from None
        note(f"{problem}\nGoing by what was last fetched.")
    fetched = repository.text("for-each-ref", "--format=%(refname)", f"refs/remotes/*/{branch}")
    # In a clone of a fork, the results are another remote's.
    ours = f"refs/remotes/origin/{branch}"
    for ref in (*([ours] if ours in fetched.split() else fetched.split()), f"refs/heads/{branch}"):
        if folder := results_at(project, ref):
            store = store.reading_also(folder)
    return store


def results_at(project: Project, ref: str) -> Path | None:
    """A copy of the store in that commit. None if it has none, or the checkout has the same."""
    assert project.repository
    path = project.tree.source(RESULTS_FOLDER)
    tree = _tree(project.repository, f"{ref}:{path}")
    checked_out = tree == _tree(project.repository, f"HEAD:{path}")
    if tree is None or (checked_out and (project.root / RESULTS_FOLDER).is_dir()):
        return None
    kept = cache_folder(project.environment) / "published"
    try:
        if not (kept / tree).is_dir():
            _extract(project.repository, tree, kept)
        (kept / tree).touch()
    except (OSError, CommandError) as error:
        raise PublishError(f"Could not copy the published results to {kept}: {error}") from None
    return kept / tree


def _tree(repository: Repository, name: str) -> str | None:
    try:
        return repository.text("rev-parse", "--verify", "-q", name)
    except CommandError:
        return None


def _extract(repository: Repository, tree: str, kept: Path) -> None:
    kept.mkdir(parents=True, exist_ok=True)
    for old in kept.iterdir():
        if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
            remove_tree(old)
    with TemporaryDirectory(dir=kept) as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index"}
        repository.run("read-tree", tree, env=env)
        plain = ("-c", "core.symlinks=false", "-c", "core.autocrlf=false")
        repository.run(*plain, "checkout-index", "--all", f"--prefix={folder}/results/", env=env)
        # Another process may have got there first.
        if not (kept / tree).is_dir():
            Path(folder, "results").rename(kept / tree)
