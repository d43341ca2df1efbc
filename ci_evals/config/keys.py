"""Where keys come from."""

import io
import os
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values

from ci_evals.config.text import decode
from ci_evals.model.variant import Provider

JUDGE_KEY = "JUDGE_API_KEY"


def load_environment(root: Path) -> dict[str, str]:
    """The process's variables, then those of .env.local, then those of .env."""
    found: dict[str, str] = {}
    for name in (".env", ".env.local"):
        if (root / name).is_file():
            text = decode((root / name).read_bytes(), name)
            values = dotenv_values(stream=io.StringIO(text), interpolate=False)
            found |= {key: value for key, value in values.items() if value}
    # Actions passes a secret that doesn't exist as an empty string.
    return found | {key: value for key, value in os.environ.items() if value}


def find_key(provider: Provider, environment: Mapping[str, str]) -> str | None:
    keys = (environment.get(name, "").strip() for name in provider.key_variables)
    return next((key for key in keys if key), None)


def absent_key(provider: Provider | None, environment: Mapping[str, str]) -> str | None:
    """The variables to set, if the provider needs a key and this process has none."""
    if provider is None or find_key(provider, environment):
        return None
    return " or ".join(provider.key_variables) or None


def unset_key(provider: Provider | None, environment: Mapping[str, str]) -> str | None:
    """`absent_key` for planning, whose job holds no keys: CI_EVALS_HAS_<VARIABLE> names them."""
    names = provider.key_variables if provider else ()
    exists = any(environment.get(f"CI_EVALS_HAS_{name}") == "true" for name in names)
    return None if exists else absent_key(provider, environment)
