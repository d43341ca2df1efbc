"""Where keys come from, and how they are kept out of all that is stored or printed."""

import io
import json
import os
import re
from base64 import b64encode
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, unquote, unquote_to_bytes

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


def missing_key(provider: Provider | None, environment: Mapping[str, str]) -> str | None:
    """The variables to set, if the provider needs a key and this process has none."""
    if provider is None or find_key(provider, environment):
        return None
    return " or ".join(provider.key_variables) or None


def missing_key_for_plan(provider: Provider | None, environment: Mapping[str, str]) -> str | None:
    """Like `missing_key`, but for the workflow's plan job, which holds no keys.

    That job is told which are set by variables named CI_EVALS_HAS_<VARIABLE>.
    """
    names = provider.key_variables if provider else ()
    exists = any(is_set_for_plan(name, environment) for name in names)
    return None if exists else missing_key(provider, environment)


def is_set_for_plan(name: str, environment: Mapping[str, str]) -> bool:
    """Whether a variable is set here, or the workflow says that its trial jobs have it."""
    return (
        bool(environment.get(name, "").strip()) or environment.get(f"CI_EVALS_HAS_{name}") == "true"
    )


_SECRET_NAME = re.compile(r"(API_KEY|_TOKEN|_SECRET|PASSWORD|PRIVATE_KEY)$")
# Replacing a short value or a plain word, such as a local server's "placeholder" or a database's
# "postgres", would mangle the agent's work and change its grade.
_NOT_A_SECRET = re.compile(r".{,7}|[A-Za-z][a-z]{,14}", re.DOTALL)
_LOGIN = re.compile(r"[\w+]+://([^/:@]*)(?::([^/]*))?@")
_REDACTED = "[redacted]"
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def forms_of(secret: str) -> dict[str, str]:
    """A secret in each encoding in which it may appear, by name. A plain word has none."""
    secret = secret.strip()
    if _NOT_A_SECRET.fullmatch(secret):
        return {}
    forms = {
        "PLAIN": secret,
        "JSON": json.dumps(secret)[1:-1],
        "QUOTED": quote(os.fsencode(secret), safe=""),
    }
    # Programs take a URL's login apart, and keep it in their own settings and lock files.
    if login := _LOGIN.match(secret):
        basic = unquote_to_bytes(os.fsencode(f"{login[1]}:{login[2] or ''}"))
        password = login[2] or login[1]
        parts = {
            "PASSWORD": password,
            "UNQUOTED": unquote(password),
            "BASIC": b64encode(basic).decode(),
        }
        forms |= {name: part for name, part in parts.items() if not _NOT_A_SECRET.fullmatch(part)}
    return forms


class Scrubber:
    """Replaces known secret values, also where they are JSON- or URL-encoded."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in forms_of(secret).values()}
        self._secrets = sorted(forms, key=len, reverse=True)

    def bytes(self, content: bytes) -> bytes:
        for secret in self._secrets:
            content = content.replace(os.fsencode(secret), _REDACTED.encode())
        return content

    def text(self, content: str) -> str:
        """The text without its secrets, and without lone surrogates, which no record can hold."""
        for secret in self._secrets:
            content = content.replace(secret, _REDACTED)
        return _SURROGATE.sub("?", content)


def key_scrubber(names: Collection[str], environment: Mapping[str, str]) -> Scrubber:
    """A scrubber for the values of the variables `names`, and no others."""
    return Scrubber(environment.get(name, "") for name in names)


def secret_scrubber(names: Collection[str], environment: Mapping[str, str]) -> Scrubber:
    """A scrubber for `names`, and for any variable whose name says that it is a secret."""
    return Scrubber(
        value for name, value in environment.items() if name in names or _SECRET_NAME.search(name)
    )
