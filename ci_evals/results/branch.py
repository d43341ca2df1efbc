"""Finding the results that a branch holds, when they aren't in the checkout."""

from collections.abc import Callable
from functools import cache

from ci_evals.config.event import current_event
from ci_evals.config.host import cache_folder
from ci_evals.errors import PublishError
from ci_evals.git.clones import Mirror
from ci_evals.git.remote import Objects, Remote
from ci_evals.git.repository import CommandError, Repository
from ci_evals.sandbox.registry import check_kind
from ci_evals.store.layout import RESULTS_FOLDER
from ci_evals.store.published import Published
from ci_evals.store.store import Store
from ci_evals.suite.project import Project

TRAILER = "Evaluated-Commit"
"""The git trailer in a commit of results that names the commit that was evaluated."""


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
    branch = results_branch(project)
    published = _published(project, branch, note) if branch and project.repository else []
    # One damaged record may be met many times.
    return Store(project.root / RESULTS_FOLDER, published, cache(note))


def mirror_of(project: Project, remote: str) -> Mirror:
    assert project.repository
    cache = cache_folder(project.environment)
    return Mirror(project.repository, remote, project.environment, cache)


def published_at(
    project: Project,
    objects: Objects,
    ref: str | None,
    branch: str,
    attachments: Objects | None = None,
) -> Published | None:
    """The trials published in the commit `ref` of `branch`, or None if it has none."""
    path = project.tree.source(RESULTS_FOLDER)
    tree = objects.repository.resolve(f"{ref}:{path}") if ref else None
    return Published(objects, attachments or objects, tree, path, branch) if tree else None


def is_checked_out(project: Project, published: Published) -> bool:
    """Whether results/ is a checkout of `published`, which then needn't be read twice."""
    assert project.repository
    same = published.tree == project.repository.resolve(f"HEAD:{published.folder}")
    return same and (project.root / RESULTS_FOLDER).is_dir()


def last_published(project: Project) -> str | None:
    """The commit whose run last published, as far as what has been fetched shows."""
    assert project.repository
    repository, branch = project.repository, results_branch(project)
    refs = [f"refs/remotes/origin/{branch}", "HEAD"]
    if project.settings.publish.branch and Remote(repository, project.environment).exists:
        repository = mirror_of(project, "origin").repository
        refs = [f"refs/heads/{branch}"]
    return evaluated_commit(repository, [each for each in refs if repository.commit(each)])


def evaluated_commit(repository: Repository, refs: list[str]) -> str | None:
    """The commit named in the trailer of the latest results commit that `refs` reach."""
    flags = f"--grep=^{TRAILER}: ", f"--format=%(trailers:key={TRAILER},valueonly)"
    return (refs and repository.text("log", "-1", *flags, *refs)) or None


def _published(project: Project, branch: str, note: Callable[[str], None]) -> list[Published]:
    """Fetches the results branch, and returns each version of it that should be read."""
    assert project.repository
    repository, environment = project.repository, project.environment
    local, remotes = Objects(repository), repository.text("remote").split()
    objects, tip, found = local, None, []
    try:
        if "origin" in remotes and project.settings.publish.branch:
            objects = mirror = mirror_of(project, "origin")
            tip = mirror.fetch_branch(branch)
        elif "origin" in remotes:
            tip = Remote(repository, environment).fetch_branch(branch)
    except CommandError as error:
        problem = f"Could not fetch the results on `{branch}`: {error}"
        if current_event(environment):
            raise PublishError(
                f"{problem}\nGive this step GITHUB_TOKEN, or run it again."
            ) from None
        note(f"{problem}\nGoing by what was last fetched.")
        found.append(published_at(project, objects, f"refs/heads/{branch}", branch))
    found.append(published_at(project, objects, tip, branch))
    # In a clone of a fork, the results are another remote's.
    for remote in () if tip else remotes:
        if repository.commit(ref := f"refs/remotes/{remote}/{branch}"):
            attachments = mirror_of(project, remote)
            found.append(published_at(project, local, ref, branch, attachments))
    # A local branch of that name may have commits that were never pushed.
    if repository.ask("rev-list", "-1", f"refs/heads/{branch}", "--not", "--remotes"):
        found.append(published_at(project, local, f"refs/heads/{branch}", branch, objects))
    return [each for each in found if each and not is_checked_out(project, each)]
