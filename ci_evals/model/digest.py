"""Content hashes. Stored results are found by these, so this encoding never changes."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from ci_evals.model.files import File


def digest(value: Any) -> str:
    """32 hex digits for any JSON value, in which a `File` stands for its mode and content."""
    return _hashed(_ENCODER.encode(value))


def digest_of_digests(table: Mapping[str, str]) -> str:
    """`digest`, in a third of the time, for a table in which nothing needs escaping."""
    return _hashed("{" + ",".join([f'"{name}":"{table[name]}"' for name in sorted(table)]) + "}")


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _file(value: object) -> str:
    if not isinstance(value, File):
        raise TypeError(f"{type(value).__name__} has no digest")
    return f"{value.mode} {value.digest}"


_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_file)
