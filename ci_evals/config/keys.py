"""Where keys come from, and keeping them out of everything that is stored or printed."""

import io
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

from dotenv import dotenv_values

from ci_evals.config.text import decode
from ci_evals.model.variant import Provider

JUDGE_KEY = "JUDGE_API_KEY"
_SECRET_NAME = re.compile(r"(API_KEY|_TOKEN|_SECRET|PASSWORD|PRIVATE_KEY)$")
# Replacing a shorter value, such as the "dummy" that local servers take, would mangle plain text.
_SHORTEST_SECRET = 8
_REDACTED = b"[redacted]"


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


class Scrubber:
    """Replaces known secret values, also where they are JSON- or URL-encoded."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {
            form
            for secret in map(str.strip, secrets)
            if len(secret) >= _SHORTEST_SECRET
            for form in (secret, json.dumps(secret)[1:-1], quote(os.fsencode(secret), safe=""))
        }
        self._secrets = sorted(map(os.fsencode, forms), key=len, reverse=True)

    def bytes(self, content: bytes) -> bytes:
        for secret in self._secrets:
            content = content.replace(secret, _REDACTED)
        return content

    def text(self, content: str) -> str:
        return self.bytes(content.encode(errors="replace")).decode(errors="replace")


def key_scrubber(providers: Iterable[Provider], environment: Mapping[str, str]) -> Scrubber:
    """For the providers' keys alone."""
    names = {name for provider in providers for name in provider.key_variables}
    return Scrubber(environment.get(name, "") for name in names)


def secret_scrubber(providers: Iterable[Provider], environment: Mapping[str, str]) -> Scrubber:
    """For the providers' keys, and any variable whose name says that it is a secret."""
    names = {name for provider in providers for name in provider.key_variables}
    return Scrubber(
        value for name, value in environment.items() if name in names or _SECRET_NAME.search(name)
    )
