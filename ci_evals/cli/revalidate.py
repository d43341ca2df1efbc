import click


@click.command("revalidate")
def command() -> None:
    """Tell the site that the results have changed.

    \b
    Example:
      REVALIDATE_TOKEN=… ci-evals revalidate
    """
    from ci_evals.cli.startup import console, open_project
    from ci_evals.commands.revalidate import revalidate_site

    console.say(f"Revalidated {revalidate_site(open_project())}.")
