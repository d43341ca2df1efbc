"""`${NAME}` in an eval with a machine of its own, which gets only the allowed host variables."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from ci_evals.errors import UsageError
from ci_evals.model.eval import Eval, Verifier
from ci_evals.model.machine import Machine
from ci_evals.suite.project import Project

# In task.toml only a whole value is a reference, so "/opt/bin:${PATH}" stays as it is.
_HARBOR_REFERENCE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_COMPOSE_REFERENCE = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{(\w+)(?::?([-?])([^}]*))?\}")


@dataclass
class TaskVariables:
    """Fills in one task's references. Their values are in no fingerprint, as they may be secret."""

    task: Eval
    allowed: Collection[str]
    environment: Mapping[str, str]
    blank: set[str] = field(default_factory=set)
    """The variables of the compose file that were not set, and so were left empty."""

    def of_table(self, table: Mapping[str, str]) -> dict[str, str]:
        """An `env` table of task.toml, by Harbor's rule."""
        found = {key: _HARBOR_REFERENCE.fullmatch(text) for key, text in table.items()}
        return {key: self._value(m[1], m[2]) if m else table[key] for key, m in found.items()}

    def machine(self) -> Machine:
        """The task's container and sidecars, with their variables filled in."""
        machine = self.task.machine
        assert machine
        composed = {k: v for k, v in machine.env.items() if k in machine.from_compose}
        stated = {k: v for k, v in machine.env.items() if k not in composed}
        return replace(
            machine,
            env=self._of_compose(composed) | self.of_table(stated),
            sidecars=tuple(replace(e, env=self._of_compose(e.env)) for e in machine.sidecars),
        )

    def _of_compose(self, table: Mapping[str, str]) -> dict[str, str]:
        def value(found: re.Match[str]) -> str:
            name = found[1] or found[2]
            if name is None:
                return "$"
            default = found[4] if found[3] == "-" else None
            # Compose would leave it empty too, since this machine doesn't have it.
            if not found[3] and name not in self.allowed and name not in self.environment:
                self.blank.add(name)
                default = ""
            return self._value(name, default)

        return {key: _COMPOSE_REFERENCE.sub(value, text) for key, text in table.items()}

    def _value(self, name: str, default: str | None) -> str:
        if name in self.allowed and name in self.environment:
            return self.environment[name]
        if default is not None:
            return default
        fix = "To pass it in, add it to `allow_env` under [harbor]."
        raise UsageError(
            f"{self.task.folder}: needs the host's variable {name}. "
            f"{'Set it.' if name in self.allowed else fix}"
        )


def expanded(project: Project, task: Eval, table: Mapping[str, str]) -> dict[str, str]:
    """An `env` table of the task, with its `${NAME}` references filled in."""
    return _variables(project, task).of_table(table)


def machine_of(project: Project, task: Eval) -> Machine:
    """The task's container, with the host's variables filled in, unless one is a model's key."""
    assert task.machine
    machine = _variables(project, task).machine()
    for name in sorted(project.key_names):
        key = project.environment.get(name)
        if key and name in str(task.machine.env) and any(key in e for e in machine.env.values()):
            raise UsageError(
                f"{task.folder}: would hand {name} to the agent. Only a verifier or a sidecar "
                "may have a provider's key: move it there, or take it out of `allow_env`."
            )
    return machine


def check_variables(project: Project, task: Eval) -> str | None:
    """Raises `UsageError` if the task lacks a variable. Returns a notice about any left empty."""
    machine_of(project, task)
    variables = _variables(project, task)
    variables.machine()
    if verifier := task.grader(Verifier):
        variables.of_table(verifier.env)
    if not variables.blank:
        return None
    return (
        f"{task.folder}: its compose file names {', '.join(sorted(variables.blank))}, left empty "
        "as in Harbor. To pass one in, set it and add it to `allow_env` under [harbor]."
    )


def _variables(project: Project, task: Eval) -> TaskVariables:
    return TaskVariables(task, project.settings.harbor.allow_env, project.environment)
