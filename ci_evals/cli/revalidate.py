import click

from ci_evals.errors import UsageError


@click.command("revalidate")
def command() -> None:
    """Tell the site that the results have changed.

    \b
    Example:
      REVALIDATE_TOKEN=… ci-evals revalidate
    """
    from ci_evals.cli.startup import console, open_project
    from ci_evals.github.revalidate import revalidate

    project = open_project()
    url = project.settings.publish.revalidate_url
    if not url:
        raise UsageError("ci-evals.toml has no `revalidate_url`. Add it under [publish].")
    revalidate(url, project.environment)
    console.say(f"Revalidated {url}.")
