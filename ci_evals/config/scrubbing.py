"""Keeping secrets out of everything that is stored or printed."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from ci_evals.model.variant import Provider

_SECRET_NAME = re.compile(r"(API_KEY|_TOKEN|_SECRET|PASSWORD|PRIVATE_KEY)$")
# Replacing a short value or a plain word, such as a local server's "placeholder" or a database's
# "postgres", would mangle the agent's work and change its grade.
_NO_SECRET = re.compile(r".{,7}|[A-Za-z][a-z]{,14}", re.DOTALL)
_REDACTED = b"[redacted]"


class Scrubber:
    """Replaces known secret values, also where they are JSON- or URL-encoded."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {
            form
            for secret in map(str.strip, secrets)
            if not _NO_SECRET.fullmatch(secret)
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
