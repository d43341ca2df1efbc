"""The commits whose trials may not have been published yet."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from ci_evals.config.event import ActionsEvent
from ci_evals.errors import GitHubError
from ci_evals.git.remote import Remote
from ci_evals.git.repository import CommandError, split_z

_MOST_COMMITS = 100
_NUMBER = re.compile(r"^Merge pull request #(\d+)|\(#(\d+)\)$")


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
