"""`${NAME}` in a Harbor task: the host's variables reach it only if the settings allow them."""

import re
from collections.abc import Collection, Mapping

from ci_evals.errors import UsageError

_REFERENCE = re.compile(r"\$\$|\$\{(\w+)(?::?-([^}]*))?\}")


def expand(
    table: Mapping[str, str], allowed: Collection[str], environment: Mapping[str, str], owner: str
) -> dict[str, str]:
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
