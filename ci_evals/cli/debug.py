import sys

import click

from ci_evals.cli import options


@click.command("debug")
@click.argument("name", metavar="EVAL")
@click.argument("words", nargs=-1, metavar="[-- COMMAND]")
@click.option(
    "--experiment",
    type=options.NAME,
    help="Whose files and setup to add. Default: the first that runs it.",
)
@click.option(
    "--trial",
    type=options.NAME,
    metavar="ID",
    help="Open the workspace as this trial's agent left it.",
)
@options.sandbox
@options.verbose
def command(
    name: str,
    words: tuple[str, ...],
    experiment: str | None,
    trial: str | None,
    sandbox: str | None,
    verbose: bool,
) -> None:
    """Open a shell, or run one command, in an eval's sandbox.

    It calls no model, and stores nothing. With a command, it exits as that does.

    \b
    Example:
      ci-evals debug starter -- ls -la
    """
    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.commands.debug import debug_sandbox, run_command, run_shell

    project, code = open_project(experiments=(experiment,) if experiment else ()), 0
    with debug_sandbox(project, name, trial, sandbox, notes, verbose=verbose) as (opened, env):
        if words or not sys.stdin.isatty():
            code = run_command(opened, env, words, (console.say, console.note))
        else:
            run_shell(opened, env)
    raise SystemExit(code)
