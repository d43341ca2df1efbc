"""`revalidate`: calling the site's endpoint by hand."""

from ci_evals.errors import UsageError
from ci_evals.github.revalidate import check_credentials, revalidate
from ci_evals.suite.project import Project


def revalidate_site(project: Project) -> str:
    """Calls `publish.revalidate_url`, and returns it."""
    url = project.settings.publish.revalidate_url
    if not url:
        raise UsageError("ci-evals.toml has no `revalidate_url`. Add it under [publish].")
    check_credentials(project.environment)
    revalidate(url, project.environment)
    return url
