"""A Harbor task's own container, set up as Harbor would."""

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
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
from ci_evals.suite.project import Project

_LOGS = ("agent", "verifier", "artifacts")


def expanded(project: Project, eval: HarborTask, table: Mapping[str, str]) -> dict[str, str]:
    return expand(table, project.settings.harbor.allow_env, project.environment, eval.folder)


def machine_of(project: Project, eval: HarborTask) -> Machine:
    """The task's container, with the host's variables filled in.

    Their values are in no fingerprint, since they may be secret.
    """
    env = expanded(project, eval, eval.machine.env)
    for name in sorted(project.key_names):
        key = project.environment.get(name)
        if key and any(key in value for value in env.values()) and name in str(eval.machine.env):
            raise UsageError(
                f"{eval.folder}: would hand {name} to the agent. Only a verifier or a sidecar "
                "may have a provider's key: move it there, or take it out of `allow_env`."
            )
    sidecars = (
        replace(each, env=expanded(project, eval, each.env)) for each in eval.machine.sidecars
    )
    return replace(eval.machine, env=env, sidecars=tuple(sidecars))


def check_variables(project: Project, eval: HarborTask) -> None:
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
    put(sandbox, "/", files, user=ROOT_USER)


def home_of(sandbox: Sandbox) -> str:
    """The agent's home folder: its user's own if that is writable, and else one of ours."""
    script = f"""[ -w "$HOME" ] && [ "$HOME" != / ] || HOME={quote(sandbox.home)}
mkdir -p "$HOME" && echo $HOME"""
    return require(sandbox, script, "Finding the home folder").stdout.decode().strip()


def lend_skills(sandbox: Sandbox, skills: str, folder: str) -> None:
    script = f"mkdir -p {quote(folder)} && cp -R {quote(skills)}/. {quote(folder)}"
    require(sandbox, script, "Copying the task's skills")


_REFERENCE = re.compile(r"\$\$|\$\{(\w+)(?::?-([^}]*))?\}")


def expand(
    table: Mapping[str, str], allowed: Collection[str], environment: Mapping[str, str], owner: str
) -> dict[str, str]:
    """Fills in each `${NAME}` of a table, from those of the host's variables that are `allowed`."""

    def value(found: re.Match[str]) -> str:
        name, default = found[1], found[2]
        if name is None:
            return "$"
        if name in allowed and name in environment:
            return environment[name]
        if default is not None:
            return default
        fix = (
            "Set it." if name in allowed else "To pass it in, add it to `allow_env` under [harbor]."
        )
        raise UsageError(f"{owner}: needs the host's variable {name}. {fix}")

    return {key: _REFERENCE.sub(value, text) for key, text in table.items()}
