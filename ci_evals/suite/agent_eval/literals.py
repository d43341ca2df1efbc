"""Reading the literal values of a TypeScript config, without running it."""

import re
from collections.abc import Iterator
from typing import Any

import json5

from ci_evals.config.text import MAX_DEPTH, too_deep

_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|/\*.*?\*/)"""
    r"""|'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|`(?:\\.|[^`\\])*`|\d[\w.]*|[\w$]+|\.\.\.|.""",
    re.DOTALL,
)
_OPENING, _CLOSING = "{[(", "}])"

CODE = object()
"""Stands for a value that only running the file would give."""


def exported_config(source: str, name: str) -> dict[str, Any] | None:
    """The fields of the object that a file exports by default, or None if it has no such object.

    A spread is a field named as it is written, such as `...DEFAULTS`, unless it is of a constant
    in the same file.
    """
    tokens = [found[0] for found in _TOKEN.finditer(source) if not found["skip"]]
    # Checked first, since each level of brackets is another pass over the tokens.
    depth = 0
    for token in tokens:
        depth = max(0, depth + (token in _OPENING) - (token in _CLOSING))
        if depth > MAX_DEPTH:
            raise too_deep(name)
    constants: dict[str, Any] = {}
    for at, token in enumerate(tokens):
        if token == "const" and "=" in tokens[at:]:
            constants[tokens[at + 1]] = _value(
                _statement(tokens, tokens.index("=", at) + 1), constants
            )
        elif tokens[at : at + 2] == ["export", "default"]:
            config = _value(_statement(tokens, at + 2), constants)
            return config if isinstance(config, dict) else None
    return None


def _statement(tokens: list[str], start: int) -> list[str]:
    return next(_parts(tokens[start:], (";", "const", "export", "import", "function")))


def _parts(tokens: list[str], separators: tuple[str, ...]) -> Iterator[list[str]]:
    """Splits at the separators that are outside all brackets."""
    depth, start = 0, 0
    for at, token in enumerate(tokens):
        if token in _OPENING or token in _CLOSING:
            depth += 1 if token in _OPENING else -1
        elif depth == 0 and token in separators:
            yield tokens[start:at]
            start = at + 1
    yield tokens[start:]


def _value(tokens: list[str], constants: dict[str, Any]) -> Any:
    tokens = next(_parts(tokens, ("as", "satisfies")))
    if tokens[:1] + tokens[-1:] == ["{", "}"]:
        return _object(tokens[1:-1], constants)
    if tokens[:1] + tokens[-1:] == ["[", "]"]:
        items = [_value(each, constants) for each in _parts(tokens[1:-1], (",",)) if each]
        return CODE if CODE in items else items
    text = "".join(tokens)
    if len(tokens) == 1 and text.startswith("`") and "${" not in text:
        return text[1:-1]
    try:
        return constants[text] if text in constants else json5.loads(text)
    except ValueError:
        return CODE


def _object(tokens: list[str], constants: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for first, *rest in filter(None, _parts(tokens, (",",))):
        if first == "...":
            spread = _value(rest, constants)
            fields |= spread if isinstance(spread, dict) else {f"...{''.join(rest)}": CODE}
        elif not rest:
            fields[first] = constants.get(first, CODE)
        elif rest[0] == ":":
            fields[first.strip("'\"")] = _value(rest[1:], constants)
        else:
            # A method, such as `async setup(sandbox) {…}`.
            fields[rest[0] if first == "async" else first] = CODE
    return fields
