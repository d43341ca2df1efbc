"""`${NAME}` in a Harbor task. The host's variables reach it only if the settings allow them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from ci_evals.errors import UsageError
from ci_evals.model.eval import HarborTask
from ci_evals.model.machine import Machine

# In task.toml only a whole value is a reference, so "/opt/bin:${PATH}" stays as it is.
_OF_HARBOR = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_OF_COMPOSE = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{(\w+)(?::?([-?])([^}]*))?\}")


@dataclass
class TaskVariables:
    """Fills in one task's references. Their values are in no fingerprint, as they may be secret."""

    task: HarborTask
    allowed: Collection[str]
    environment: Mapping[str, str]
    blank: set[str] = field(default_factory=set)
    """The variables of the compose file that were not set, and so were left empty."""

    def of_table(self, table: Mapping[str, str]) -> dict[str, str]:
        """An `env` table of task.toml, by Harbor's rule."""
        found = {key: _OF_HARBOR.fullmatch(text) for key, text in table.items()}
        return {key: self._value(m[1], m[2]) if m else table[key] for key, m in found.items()}

    def machine(self) -> Machine:
        """The task's container and sidecars, with their variables filled in."""
        machine = self.task.machine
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

        return {key: _OF_COMPOSE.sub(value, text) for key, text in table.items()}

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
