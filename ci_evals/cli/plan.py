from pathlib import Path
from typing import Any

import click

from ci_evals.cli import options
from ci_evals.errors import EXIT_REFUSED, UsageError

_SOURCE_SUFFIXES = (".toml", ".lock", ".md", ".jsonl", ".yml")


@click.command("plan")
@options.base
@options.selectors
@options.overrides
@options.force
@options.as_json
@click.option("--output", type=options.FILE, help="Write the plan here, for `run` and `merge`.")
@click.option("--check", is_flag=True, help="Exit 1 if there is work.")
@click.option("--adopt", is_flag=True, help="In Actions, reuse the trials of earlier runs.")
def command(
    base: str | None,
    force: bool,
    as_json: bool,
    output: Path | None,
    check: bool,
    adopt: bool,
    **selectors: Any,
) -> None:
    """Say what would run, why, and about what it costs.

    In Actions it finds the base itself, and writes the job outputs `matrix` and `has_work`.

    \b
    Example:
      ci-evals plan --base main
    """
    from ci_evals import api
    from ci_evals.cli.startup import console, notes, open_project
    from ci_evals.github.outputs import announce_plan
    from ci_evals.planning.plan_file import adopted_folder, plan_text
    from ci_evals.report.terminal import print_plan
    from ci_evals.store.writing import replace_file

    if adopt and not output:
        raise UsageError("--adopt puts trials beside the plan file, so it needs --output.")
    if output and output.is_file() and output.suffix in _SOURCE_SUFFIXES:
        raise UsageError(f"--output would overwrite {output}. Name a .json file.")
    project = open_project(**selectors)
    adopted = adopted_folder(output) if adopt and output else None
    plan = api.plan(project, base=base, force=force, adopt_into=adopted, progress=notes)
    for notice in plan.notices:
        console.note(notice)
    if output:
        replace_file(output, plan_text(plan))
    announce_plan(project.environment, plan)
    if as_json:
        console.json_text(plan_text(plan))
    else:
        print_plan(console, plan)
    raise SystemExit(EXIT_REFUSED if check and plan.has_work else 0)
