"""Applies the eval's own solution, to show that its graders can be satisfied."""

from shlex import quote

from ci_evals.agents import command
from ci_evals.agents.protocol import Task, Traits
from ci_evals.sandbox.transfer import entries, put, put_over, with_runnable_scripts

TRAITS = Traits("Reference solution", model="none")
SCRIPT = "solve.sh"

read, tool = command.read, command.tool


def run(task: Task) -> int | None:
    files = with_runnable_scripts(entries(task.solution))
    if SCRIPT not in files:
        put_over(task.sandbox, files)
        return 0
    folder = task.solution_folder or f"{task.sandbox.scratch}/solution"
    if not task.solution_folder:
        put(task.sandbox, folder, files)
    shell = "" if files[SCRIPT].content.startswith(b"#!") else '"$(command -v bash || echo sh)" '
    code = command.run_script(task, shell + quote(f"{folder}/{SCRIPT}"), {})
    # Harbor grades whatever its solution exits with.
    return 0 if task.solution_folder and code else code
