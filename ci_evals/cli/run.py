from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from ci_evals.cli import options
from ci_evals.errors import EXIT_INCOMPLETE, UsageError


@click.command("run")
@options.base
@options.selectors
@options.overrides
@options.force
@options.jobs
@options.sandbox
@options.verbose
@click.option("--plan", "plan_file", type=options.FILE, help="Run this plan instead of making one.")
@click.option("--shard", metavar="ID", help="Only this shard of the plan.")
@click.option("--output", type=options.FOLDER, help="Write a bundle here instead of to results/.")
@click.option("--replay-only", is_flag=True, help="Call no model: replay, and list the forks.")
def command(plan_file: Path | None, **flags: Any) -> None:
    """Run the trials that aren't stored yet.

    Each is saved as it ends, so running again resumes. A failed eval is a result, and exits 0.

    \b
    Example:
      ci-evals run --base main --eval 'nextjs/*'
    """
    from ci_evals.cli.startup import console, open_project
    from ci_evals.commands.run import RunOptions, run
    from ci_evals.planning.plan_file import adopted_folder, read_plan
    from ci_evals.report.progress import showing_progress
    from ci_evals.report.terminal import print_replay_only, print_summary

    flags["adopted"] = adopted_folder(plan_file) if plan_file else None
    given = RunOptions(**{field.name: flags.pop(field.name) for field in fields(RunOptions)})
    if given.shard is not None and not plan_file:
        raise UsageError("--shard needs --plan, the file that `ci-evals plan --output` wrote.")
    if plan_file and (given.base or given.force or any(map(options.is_given, flags.values()))):
        raise UsageError("A plan fixes what runs. Pass --base, --force and selectors to `plan`.")
    plan = read_plan(plan_file) if plan_file else None
    project = open_project(plan.selection if plan else None, **flags)
    with showing_progress(console) as progress:
        summary = run(project, plan, given, progress)
    if given.replay_only:
        print_replay_only(console, summary)
    else:
        print_summary(console, summary)
    raise SystemExit(EXIT_INCOMPLETE if summary.incomplete else 0)
