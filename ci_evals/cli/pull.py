import click

from ci_evals.errors import EXIT_INCOMPLETE


@click.command("pull")
@click.argument("number", type=click.IntRange(1))
def command(number: int) -> None:
    """Bring a pull request's trials into results/.

    It pays for nothing. It needs a token that may read Actions, in GH_TOKEN or GITHUB_TOKEN.

    \b
    Example:
      ci-evals pull 123
    """
    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.github.adopt import pull

    report = pull(open_project(), number, notes.note)
    for problem in report.refused:
        console.note(f"Refused from a bundle: {problem}")
    console.say(f"New trials and grades from #{number}: {report.added}.")
    raise SystemExit(EXIT_INCOMPLETE if report.refused else 0)
