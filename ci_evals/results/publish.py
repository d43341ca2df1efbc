"""Committing the store and the export, and nothing else, and pushing without force."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ci_evals.config.event import current_event
from ci_evals.errors import PublishError, UsageError
from ci_evals.git.changes import changed_apart_from
from ci_evals.git.remote import Remote
from ci_evals.git.repository import CommandError, Repository, default_branch, split_z
from ci_evals.model.plan import Selection
from ci_evals.results.branch import results_at
from ci_evals.results.cells import export_columns
from ci_evals.results.export import EXPORT_FILE, emptied_by, export_text
from ci_evals.store.layout import RESULTS_FOLDER
from ci_evals.store.store import Store
from ci_evals.suite.project import Project, load_project

_TRIES = 6
_TRAILER = "Evaluated-Commit"
_BOT = {
    "NAME": "github-actions[bot]",
    "EMAIL": "41898282+github-actions[bot]@users.noreply.github.com",
}


def source_branch(project: Project) -> str:
    """The branch whose evals are being published."""
    event = current_event(project.environment)
    if event and (event.pull or event.name == "merge_group"):
        raise UsageError("--publish is for after the merge. Drop it on pull requests.")
    if not project.repository or not Remote(project.repository, project.environment).exists:
        raise UsageError("--publish needs a git repository with a remote named `origin`. Add one.")
    if event and event.branch:
        return event.branch
    try:
        branch = project.repository.text("symbolic-ref", "--short", "HEAD")
    except CommandError:
        raise UsageError("--publish needs a branch, but HEAD is detached. Check one out.") from None
    default = default_branch(project.repository)
    if project.settings.publish.branch and branch != default:
        raise UsageError(
            f"--publish would replace the board with the results of `{branch}`. Check out "
            f"`{default}` first."
        )
    return branch


def publish_results(project: Project) -> str | None:
    """Pushes the store and the export, trying again after a lost race.

    It returns the commit, or None if the branch already had it all.
    """
    source = source_branch(project)
    assert project.repository
    remote = Remote(project.repository, project.environment)
    branch = project.settings.publish.branch or source
    parent: str | None = None
    problem = ""
    for tried in range(_TRIES):
        try:
            source_tip = remote.fetch_branch(source) or project.repository.commit("HEAD")
            tip = source_tip if branch == source else remote.fetch_branch(branch)
            # Only a lost race is worth more than one more try.
            if tried > 1 and tip == parent:
                break
            parent = tip
            commit = _commit(project, parent, source_tip)
            if commit:
                remote.push(commit, branch)
                _follow(project, branch, parent, commit)
            return commit
        except CommandError as error:
            problem = str(error)
            time.sleep(random.uniform(0, tried / 2))
    fix = "Check that you may push there; in Actions, the job needs `contents: write`."
    if branch == source:
        fix += ' If it is protected, set branch = "eval-results" under [publish] in ci-evals.toml.'
    raise PublishError(
        f"Could not push the results to `{branch}`: {problem}\n{fix} No trial is lost: publish "
        "again once that is mended."
    )


def last_published(repository: Repository, branch: str | None) -> str | None:
    """The commit whose run last published to `branch`, as far as this clone can see."""
    refs = [ref for ref in (f"refs/remotes/origin/{branch}", "HEAD") if repository.commit(ref)]
    pattern = f"--format=%(trailers:key={_TRAILER},valueonly)"
    named = repository.text("log", "-1", f"--grep=^{_TRAILER}: ", pattern, *refs)
    return named or None


def _commit(project: Project, parent: str | None, source_tip: str | None) -> str | None:
    """A commit of the results on top of `parent`, or None if it would change nothing.

    It is built in an index of its own, so that the checkout and what is staged there don't matter.
    """
    repository = project.repository
    assert repository
    results, export = map(project.tree.source, (RESULTS_FOLDER, EXPORT_FILE))
    with TemporaryDirectory() as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index"}
        Path(folder, "export").write_text(_export(project, parent, source_tip), encoding="utf-8")
        repository.run("read-tree", parent or "--empty", env=env)
        new = split_z(repository.run("ls-files", "--others", "-z", "--", results, env=env))
        if whole := [path for path in new if "/.partial-" not in path]:
            Path(folder, "paths").write_text("\0".join(whole), errors="surrogateescape")
            listed = (f"--pathspec-from-file={folder}/paths", "--pathspec-file-nul")
            repository.run("-c", "core.autocrlf=false", "add", "--force", *listed, env=env)
        blob = repository.text("hash-object", "-w", "--no-filters", f"{folder}/export")
        repository.run("update-index", "--add", "--cacheinfo", "100644", blob, export, env=env)
        tree = repository.text("write-tree", env=env)
    if parent and tree == repository.text("rev-parse", f"{parent}^{{tree}}"):
        return None
    message = f"Update eval results\n\n{_TRAILER}: {repository.commit('HEAD')}"
    parents = ["-p", parent] if parent else []
    return repository.text("commit-tree", tree, *parents, "-m", message, env=_author(project))


def _export(project: Project, parent: str | None, source_tip: str | None) -> str:
    """The board to publish. If the store would empty the one on the branch, that one stays."""
    store = Store(project.root / RESULTS_FOLDER)
    if parent and (theirs := results_at(project, parent)):
        store = store.reading_also(theirs)
    with _as_at(project, source_tip) as current:
        columns = export_columns(current, store)
    with suppress(CommandError):
        assert project.repository
        board = project.repository.run(
            "cat-file", "blob", f"{parent}:{project.tree.source(EXPORT_FILE)}"
        )
        if parent and emptied_by(columns, board):
            return board.decode(errors="replace")
    return export_text(columns)


@contextmanager
def _as_at(project: Project, commit: str | None) -> Iterator[Project]:
    """The project as it is at `commit`, for the block.

    The export describes the branch's evals as they are now, and it may have moved on.
    """
    repository = project.repository
    assert repository
    results, export = map(project.tree.source, (RESULTS_FOLDER, EXPORT_FILE))
    if not commit or set(changed_apart_from(repository, commit, results)) <= {export}:
        yield project
        return
    with TemporaryDirectory() as folder:
        repository.run(
            "-c", "core.hooksPath=/dev/null", "worktree", "add", "--detach", folder, commit
        )
        try:
            yield load_project(Path(folder, project.tree.source(".")), Selection())
        finally:
            repository.run("worktree", "remove", "--force", folder)


def _author(project: Project) -> dict[str, str]:
    assert project.repository
    if not current_event(project.environment):
        with suppress(CommandError):
            project.repository.run("var", "GIT_AUTHOR_IDENT")
            return {}
    return {f"GIT_{role}_{key}": _BOT[key] for role in ("AUTHOR", "COMMITTER") for key in _BOT}


def _follow(project: Project, branch: str, parent: str | None, commit: str) -> None:
    """Moves a checkout of that branch along, or its next pull would trip over the new files."""
    assert project.repository
    with suppress(CommandError):
        if parent and project.repository.text("symbolic-ref", "--short", "HEAD") == branch:
            project.repository.run("update-ref", "HEAD", commit, parent)
            paths = map(project.tree.source, (RESULTS_FOLDER, EXPORT_FILE))
            project.repository.run("reset", "--quiet", "HEAD", "--", *paths)
