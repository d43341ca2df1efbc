"""An eval's own container, as Harbor would set it up."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from shlex import quote

from ci_evals.config.variables import expand
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.eval import Eval
from ci_evals.model.machine import Machine
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.protocol import Sandbox
from ci_evals.sandbox.transfer import (
    Entry,
    entries,
    put,
    with_runnable_scripts,
)
from ci_evals.suite.project import Project

_ROOT = "0"
_LOGS = ("agent", "verifier", "artifacts")


def expanded(project: Project, eval: Eval, table: Mapping[str, str]) -> dict[str, str]:
    return expand(table, project.settings.harbor.allow_env, project.environment, eval.folder)


def machine_of(project: Project, eval: Eval) -> Machine:
    """With the host's variables filled in. They are in no fingerprint, since they may be secret."""
    assert eval.machine
    env = expanded(project, eval, eval.machine.env)
    for provider in project.providers.values():
        for name in provider.key_variables:
            key = project.environment.get(name)
            if (
                key
                and any(key in value for value in env.values())
                and name in str(eval.machine.env)
            ):
                raise UsageError(
                    f"{eval.folder}: would hand {name} to the agent. Only a verifier or a sidecar "
                    "may have a provider's key: move it there, or take it out of `allow_env`."
                )
    sidecars = (
        replace(each, env=expanded(project, eval, each.env)) for each in eval.machine.sidecars
    )
    return replace(eval.machine, env=env, sidecars=tuple(sidecars))


def check_variables(project: Project, eval: Eval) -> None:
    if eval.verifier:
        machine_of(project, eval)
        expanded(project, eval, eval.verifier.env)


def furnish(sandbox: Sandbox, cell: Cell, *, solved: bool) -> None:
    """Adds the log folders that tasks count on, and any files that the image doesn't hold."""
    folder = sandbox.workspace.strip("/")
    files = {posixpath.join(folder, path): e for path, e in entries(cell.workspace()).items()}
    if solved:
        solution = with_runnable_scripts(entries(cell.eval.solution))
        files |= {f"solution/{path}": entry for path, entry in solution.items()}
    files |= {f"logs/{name}": Entry(b"", "folder", 0o777) for name in _LOGS}
    put(sandbox, "/", files, user=_ROOT)


def home_of(sandbox: Sandbox) -> str:
    """The user's own, if an agent can keep its settings there."""
    script = f"""[ -w "$HOME" ] && [ "$HOME" != / ] || HOME={quote(sandbox.home)}
mkdir -p "$HOME" && echo $HOME"""
    return require(sandbox, script, "Finding the home folder").stdout.decode().strip()


def lend_skills(sandbox: Sandbox, skills: str, folder: str) -> None:
    script = f"mkdir -p {quote(folder)} && cp -R {quote(skills)}/. {quote(folder)}"
    require(sandbox, script, "Copying the task's skills")
