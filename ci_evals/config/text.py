"""Decoding the files that users write, and parsing them to a bounded depth.

Text is as editors save it: UTF-8, or with a byte order mark, UTF-8 or UTF-16.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import webencodings

from ci_evals.errors import UsageError

MAX_DEPTH = 100


def decode(content: bytes, name: str) -> str:
    """The text of the file `name`, with Unix line ends, which prompts are fingerprinted with."""
    try:
        return webencodings.decode(content, "utf-8", errors="strict")[0].replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}: line {line} is not UTF-8. Save the file as UTF-8.") from None


def as_utf8(content: bytes) -> bytes:
    """A script as its interpreter can read it. Bytes that are not UTF-8 stay as they are."""
    text = webencodings.decode(content, "utf-8", errors="surrogateescape")[0]
    return text.encode(errors="surrogateescape")


def too_deep(name: str) -> UsageError:
    return UsageError(f"{name}: is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def within_depth(name: str, parse: Callable[[], Any]) -> Any:
    """What `parse` makes of the file `name`, unless later code could overflow the stack on it."""
    with suppress(RecursionError):
        level = [data := parse()]
        for _ in range(MAX_DEPTH + 1):
            # By identity, since YAML's aliases can repeat one value exponentially often.
            nested = {id(e): e for e in level if isinstance(e, dict | list | tuple)}.values()
            if not nested:
                return data
            level = [child for e in nested for child in (e.values() if isinstance(e, dict) else e)]
    raise too_deep(name)


def read_json(content: str | bytes, name: str, if_invalid: str = "", **options: Any) -> Any:
    """The JSON value in the file `name`. Raises `UsageError` if it is too deep.

    Invalid JSON gives None, or is refused with the message `if_invalid`. In that, {error} is the
    parser's error, and {cause} the same without its position.
    """
    try:
        return within_depth(name, lambda: json.loads(content, **options))
    except ValueError as error:
        if not if_invalid:
            return None
        problem = if_invalid.format(error=error, cause=getattr(error, "msg", error))
        raise UsageError(f"{name}: {problem}") from None


def json_object(content: bytes, name: str) -> dict[str, Any]:
    """A manifest's object, or an empty one if it holds none, which its installer will report."""
    return parsed if isinstance(parsed := read_json(content, name), dict) else {}
