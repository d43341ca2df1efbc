"""Rewriting a streamed response, in which one string may be spread over many events."""

import json
from collections.abc import Callable, Hashable
from contextlib import suppress

from ci_evals.gateway.apis import APIS
from ci_evals.gateway.apis.fields import Json
from ci_evals.gateway.apis.protocol import Fragment
from ci_evals.model.variant import Wire

_CALL_KEYS = ("input", "arguments", "args", "partial_json")


def event_of(line: bytes) -> Json | None:
    with suppress(ValueError, RecursionError):
        if line.startswith(b"data:") and isinstance(event := json.loads(line[5:]), dict):
            return event
    return None


def fragments_of(wire: Wire, event: Json) -> list[Fragment]:
    found = APIS[wire].fragments(event)
    return [each for each in found if isinstance(each.holder.get(each.field), str)]


def joined(wire: Wire, stream: bytes, in_calls: Callable[[str], str] | None = None) -> bytes:
    """The same stream, with each string whole in the first event that had a piece of it.

    Only then can a secret or an id be found in it. `in_calls` rewrites tool calls' arguments.
    """
    lines = stream.split(b"\n")
    events = {at: event for at, line in enumerate(lines) if (event := event_of(line))}
    firsts: dict[Hashable, Fragment] = {}
    for event in events.values():
        for piece in fragments_of(wire, event):
            first = firsts.setdefault(repr(piece.of), piece)
            if first is not piece:
                first.holder[first.field] += piece.holder[piece.field]
                piece.holder[piece.field] = ""
        # OpenAI pads each event with random text, which would double a recording's size.
        event.pop("obfuscation", None)
    for piece in firsts.values():
        if in_calls and piece.is_call and piece.field not in _CALL_KEYS:
            piece.holder[piece.field] = in_calls(piece.holder[piece.field])
    for at, event in events.items():
        lines[at] = (
            b"data: " + json.dumps(within_calls(event, in_calls) if in_calls else event).encode()
        )
    return b"\n".join(lines)


def within_calls(value: object, rewrite: Callable[[str], str]) -> object:
    """A JSON value with `rewrite` applied to the arguments of every tool call in it."""
    if isinstance(value, list):
        return [within_calls(each, rewrite) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: json.loads(rewrite(json.dumps(each)))
        if key in _CALL_KEYS
        else within_calls(each, rewrite)
        for key, each in value.items()
    }
