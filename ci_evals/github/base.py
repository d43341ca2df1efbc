"""The commit that an Actions event's changes are measured from."""

from ci_evals.config.event import ActionsEvent
from ci_evals.errors import UsageError
from ci_evals.git.changes import merge_base
from ci_evals.git.remote import Remote
from ci_evals.git.repository import CommandError

_DEPTHS = (50, 1000, 2**31 - 1)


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
