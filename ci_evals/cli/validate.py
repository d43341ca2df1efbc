from pathlib import Path
from typing import Any

import click

from ci_evals.cli import options
from ci_evals.errors import EXIT_INCOMPLETE, EXIT_REFUSED


@click.command("validate")
@options.selectors
@options.base
@options.jobs
@options.sandbox
@options.verbose
@click.option("--plan", "plan_file", type=options.FILE, help="Only this plan's changed evals.")
@click.option(
    "--repeat", type=click.IntRange(1), default=1, help="Grade this often, to find flaky graders."
)
def command(
    base: str | None,
    jobs: int | None,
    sandbox: str | None,
    verbose: bool,
    plan_file: Path | None,
    repeat: int,
    **selectors: Any,
) -> None:
    """Prove that each eval passes with its solution, and fails without.

    It calls no agent, and stores nothing.

    \b
    Example:
      ci-evals validate --repeat 3
    """
    from ci_evals import api
    from ci_evals.cli.startup import console, open_project
    from ci_evals.commands.validate import validate
    from ci_evals.planning.plan_file import read_plan
    from ci_evals.report.progress import showing_progress

    plan = read_plan(plan_file) if plan_file else None
    project = open_project(plan.selection if plan else None, **selectors)
    plan = api.plan(project, base=base) if base else plan
    with showing_progress(console) as progress:
        findings = validate(project, plan, repeat, sandbox, jobs, progress, verbose=verbose)
    for each in reversed(findings):
        console.say(f"{each.soundness:<8}  {each.eval}  {each.reason}".rstrip())
    found = [each.soundness for each in findings]
    console.say(f"{found.count('sound')} of {len(found)} evals are proven sound.")
    if {"unsound", "flaky"} & set(found):
        raise SystemExit(EXIT_REFUSED)
    raise SystemExit(EXIT_INCOMPLETE if "error" in found else 0)
