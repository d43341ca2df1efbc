"""Content hashes. Stored results are found by these, so this encoding never changes."""

import hashlib
import json
from typing import Any

from ci_evals.model.listing import File


def digest(value: Any) -> str:
    """32 hex digits for any JSON value, in which a `File` stands for its mode and content."""
    return hashlib.sha256(_ENCODER.encode(value).encode()).hexdigest()[:32]


def _file(value: object) -> str:
    if not isinstance(value, File):
        raise TypeError(f"{type(value).__name__} has no digest")
    return f"{value.mode} {value.digest}"


_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_file)
