"""The commits that a run in Actions needs: its base, and those that may be unpublished."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from ci_evals.config.event import ActionsEvent
from ci_evals.errors import GitHubError, UsageError
from ci_evals.git.remote import Remote
from ci_evals.git.repository import CommandError, merge_base, split_z

_DEPTHS = (50, 1000, 2**31 - 1)
_MOST_COMMITS = 100
_NUMBER = re.compile(r"^Merge pull request #(\d+)|\(#(\d+)\)$")


def find_base(remote: Remote, event: ActionsEvent) -> str | None:
    """The commit to compare an event's changes with, fetched if need be.

    A push or a manual run has none, and compares every fingerprint instead.
    """
    if event.name == "merge_group":
        return require_commit(remote, _sha_in_payload(event, "merge_group", "base_sha"))
    if not event.name.startswith("pull_request"):
        return None
    # Read from the commit itself: at the edge of a shallow clone, HEAD^1 doesn't resolve.
    header = remote.repository.text("cat-file", "commit", "HEAD").partition("\n\n")[0]
    parents = [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]
    if len(parents) == 2 and parents[1] == event.pull.get("head", {}).get("sha"):
        # GitHub's test merge, whose first parent can be newer than the event's `base.sha`.
        return require_commit(remote, parents[0])
    return _deepen_to_merge_base(remote, _sha_in_payload(event, "pull_request", "base", "sha"))


def require_commit(remote: Remote, sha: str) -> str:
    """Fetches a commit if the clone lacks it, and returns its id."""
    if not remote.repository.commit(sha):
        _fetch(remote, sha, 1)
    return sha


def _deepen_to_merge_base(remote: Remote, sha: str) -> str:
    """The merge base of HEAD and `sha`, deepening a shallow clone until it is found."""
    require_commit(remote, sha)
    for depth in _DEPTHS:
        try:
            return merge_base(remote.repository, sha)
        except UsageError:
            if not remote.shallow:
                raise
        for tip in (sha, remote.repository.text("rev-parse", "HEAD")):
            _fetch(remote, tip, depth)
    return merge_base(remote.repository, sha)


def _fetch(remote: Remote, sha: str, depth: int) -> None:
    try:
        remote.fetch_commit(sha, depth)
    except CommandError as error:
        raise UsageError(
            f"The base {sha} is not in this clone, and fetching it failed: {error}\n"
            "Give this step GITHUB_TOKEN, or give actions/checkout `fetch-depth: 0`."
        ) from None


def _sha_in_payload(event: ActionsEvent, *path: str) -> str:
    value: object = event.payload
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, str) or not value.isalnum():
        raise UsageError(f"The {event.name} event has no `{'.'.join(path)}`. Pass --base.")
    return value


@dataclass(frozen=True)
class Commit:
    """A commit of the branch that is being run."""

    id: str
    time: str
    """As GitHub's API writes times, so that the two compare as text."""
    by_github: bool
    number: int | None
    """The pull request that its subject names."""
    changes: dict[str, str]
    """Git's status letter for each path that differs from its first parent."""


def recent_commits(remote: Remote, event: ActionsEvent, published: str | None) -> list[Commit]:
    """The commits from HEAD back to, and without, `published`. HEAD is always among them."""
    repository, count = remote.repository, 1 if event.name == "merge_group" else _MOST_COMMITS
    try:
        if remote.shallow and count > 1:
            remote.fetch_commit(repository.text("rev-parse", "HEAD"), count + 1)
    except CommandError as error:
        raise GitHubError(f"Could not fetch recent commits: {error}") from None
    found: list[Commit] = []
    log = repository.run(
        "log", "-z", "--first-parent", f"-{count}", "--format=%H%n%P%n%ct%n%ce%n%s"
    )
    for name, parents, seconds, email, subject in (each.split("\n") for each in split_z(log)):
        if name == published and found:
            break
        sides = (parents.split()[0], name) if parents else ("--root", "--no-commit-id", name)
        fields = split_z(repository.run("diff-tree", "-r", "-z", "--name-status", *sides))
        named = _NUMBER.search(subject)
        found.append(
            Commit(
                id=name,
                time=f"{datetime.fromtimestamp(int(seconds), UTC):%Y-%m-%dT%H:%M:%SZ}",
                by_github=email == "noreply@github.com",
                number=int(named[1] or named[2]) if named else None,
                changes=dict(zip(fields[1::2], fields[::2], strict=True)),
            )
        )
        if name == published:
            break
    return found
