"""A Harbor task's own container, set up as Harbor would."""

import posixpath
from collections.abc import Mapping
from shlex import quote

from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.eval import HarborTask
from ci_evals.model.machine import Machine
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.protocol import ROOT_USER, Sandbox
from ci_evals.sandbox.transfer import (
    Entry,
    entries,
    put,
    with_runnable_scripts,
)
from ci_evals.suite.harbor.variables import TaskVariables
from ci_evals.suite.project import Project

_LOGS = ("agent", "verifier", "artifacts")


def expanded(project: Project, task: HarborTask, table: Mapping[str, str]) -> dict[str, str]:
    return _variables(project, task).of_table(table)


def _variables(project: Project, task: HarborTask) -> TaskVariables:
    return TaskVariables(task, project.settings.harbor.allow_env, project.environment)


def machine_of(project: Project, task: HarborTask) -> Machine:
    """The task's container, with the host's variables filled in, unless one is a model's key."""
    machine = _variables(project, task).machine()
    for name in sorted(project.key_names):
        key = project.environment.get(name)
        if (
            key
            and any(key in each for each in machine.env.values())
            and name in str(task.machine.env)
        ):
            raise UsageError(
                f"{task.folder}: would hand {name} to the agent. Only a verifier or a sidecar "
                "may have a provider's key: move it there, or take it out of `allow_env`."
            )
    return machine


def check_variables(project: Project, task: HarborTask) -> str | None:
    """Raises `UsageError` if the task lacks a variable. Returns a notice about any left empty."""
    machine_of(project, task)
    variables = _variables(project, task)
    variables.machine()
    variables.of_table(task.verifier.env)
    if not variables.blank:
        return None
    return (
        f"{task.folder}: its compose file names {', '.join(sorted(variables.blank))}, left empty "
        "as "
        "in Harbor. To pass one in, set it and add it to `allow_env` under [harbor]."
    )


def furnish(sandbox: Sandbox, cell: Cell, *, solved: bool) -> None:
    """Adds the log folders that tasks count on, and any files that the image doesn't hold."""
    folder = sandbox.workspace.strip("/")
    files = {posixpath.join(folder, path): e for path, e in entries(cell.workspace()).items()}
    if solved:
        solution = with_runnable_scripts(entries(cell.eval.solution))
        files |= {f"solution/{path}": entry for path, entry in solution.items()}
    files |= {f"logs/{name}": Entry(b"", "folder", 0o777) for name in _LOGS}
    put(sandbox, "/", files, user=ROOT_USER)


def home_of(sandbox: Sandbox) -> str:
    """The agent's home folder: its user's own if that is writable, and else one of ours."""
    script = f"""[ -w "$HOME" ] && [ "$HOME" != / ] || HOME={quote(sandbox.home)}
mkdir -p "$HOME" && echo $HOME"""
    return require(sandbox, script, "Finding the home folder").stdout.decode().strip()
