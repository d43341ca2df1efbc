"""What follows a merge on GitHub: the job summary, the comment, publishing and revalidating."""

from collections.abc import Callable

from ci_evals.errors import PublishError, UsageError
from ci_evals.github.client import Client
from ci_evals.github.comment import LARGEST_COMMENT, post_comment
from ci_evals.github.event import current_event
from ci_evals.github.publish import publish
from ci_evals.github.revalidate import check_credentials, revalidate
from ci_evals.report.markdown import summary_markdown
from ci_evals.report.summary import Summary
from ci_evals.suite.project import Project


def check_can_comment(project: Project) -> None:
    event = current_event(project.environment)
    if event is None:
        raise UsageError("--comment works only in GitHub Actions. Use --summary FILE here.")
    if event.pull_number and event.has_secrets:
        Client(event)


def comment(project: Project, summary: Summary, scrub: Callable[[str], str]) -> str:
    event = current_event(project.environment)
    if not event or not event.pull_number:
        return "This run is not for a pull request, so there is no comment."
    if not event.has_secrets:
        return "This run's token is read-only, so the result is in the job summary only."
    markdown = scrub(summary_markdown(summary, LARGEST_COMMENT))
    plan = summary.outcome.plan
    create = bool(plan.cells or plan.removed or plan.notices)
    return post_comment(event, markdown, project.tree.source("."), create=create)


def publish_and_revalidate(project: Project, note: Callable[[str], None]) -> None:
    commit = publish(project)
    note(
        f"Published the results as {commit[:12]}."
        if commit
        else "The results are already published."
    )
    event, url = current_event(project.environment), project.settings.publish.revalidate_url
    # Running the job again is how a failed call is repeated, and by then there is nothing to push.
    if url and (commit or (event and event.attempt > 1)):
        try:
            check_credentials(project.environment)
        except UsageError as problem:
            raise PublishError(f"{problem} Then run `ci-evals revalidate`.") from None
        revalidate(url, project.environment)
        note(f"Revalidated {url}.")
