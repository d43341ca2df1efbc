"""Applies the eval's own solution, to show that its graders can be satisfied."""

from shlex import quote

from ci_evals.agents import command
from ci_evals.agents.protocol import Task, Traits
from ci_evals.model.variant import Variant
from ci_evals.sandbox.transfer import entries, put, put_over

TRAITS = Traits("Reference solution", model="none")
SCRIPT = "solve.sh"

read = command.read


def tool(variant: Variant) -> None:
    return None


def run(task: Task) -> int | None:
    files = entries(task.solution)
    if SCRIPT not in files:
        put_over(task.sandbox, files)
        return 0
    folder = f"{task.sandbox.scratch}/solution"
    put(task.sandbox, folder, files)
    script = quote(f"{folder}/{SCRIPT}")
    if files[SCRIPT].content.startswith(b"#!"):
        return command.run_script(task, f"chmod +x {script} && {script}", {})
    return command.run_script(task, f'"$(command -v bash || echo sh)" {script}', {})
