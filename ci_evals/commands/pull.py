"""`pull`: bringing a pull request's trials into the local store."""

import re
from collections.abc import Callable
from contextlib import suppress

from ci_evals.config.event import ActionsEvent, is_fork
from ci_evals.errors import GitHubError, UsageError
from ci_evals.git.repository import CommandError
from ci_evals.github.adopt import adopt_pull
from ci_evals.github.client import Client
from ci_evals.results.branch import open_store
from ci_evals.store.bundle import BundleReport
from ci_evals.suite.project import Project

_ON_GITHUB = re.compile(r"(?:\w+://)?(?:[^@/]+@)?github\.com[:/]([^/]+/[^/]+?)(?:\.git)?/?")


def pull(project: Project, number: int, note: Callable[[str], None]) -> BundleReport:
    """Copies the bundles of every run of a pull request into results/."""
    environment = {**project.environment, "GITHUB_REPOSITORY": _repository_name(project)}
    if not (environment.get("GITHUB_TOKEN") or environment.get("GH_TOKEN")):
        raise UsageError(
            "GitHub gives artifacts only to someone who is signed in. Set GH_TOKEN, as in "
            f"`GH_TOKEN=$(gh auth token) ci-evals pull {number}`."
        )
    event = ActionsEvent("pull_request", {}, environment)
    client = Client(event)
    try:
        found = client.get(f"/pulls/{number}")
    except GitHubError as error:
        if error.status != 404:
            raise
        raise UsageError(
            f"{event.repository} has no pull request #{number} that this token can see."
        ) from None
    if is_fork(found):
        raise UsageError(
            f"#{number} comes from a fork, whose runs have no keys, and so no trials. Check it "
            "out, and run `ci-evals run --replay-only`."
        )
    report, bundles = adopt_pull(client, event, found, open_store(project, note))
    if not bundles:
        raise GitHubError(
            f"No run of #{number} has a bundle: none ran a trial, or its artifacts have expired."
        )
    return report


def _repository_name(project: Project) -> str:
    if stated := project.environment.get("GITHUB_REPOSITORY"):
        return stated
    with suppress(CommandError):
        url = project.repository.text("remote", "get-url", "origin") if project.repository else ""
        if found := _ON_GITHUB.fullmatch(url):
            return found[1]
    raise UsageError(
        "The remote `origin` is not on github.com. Set GITHUB_REPOSITORY=OWNER/NAME, and for "
        "another server GITHUB_API_URL."
    )
