"""Reading the tokens, and any error, out of a provider's response as it passes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ci_evals.model.usage import Usage
from ci_evals.model.variant import Wire

Json = dict[str, Any]


@dataclass
class Meter:
    wire: Wire
    counts: Json = field(default_factory=dict)
    finished: bool = False
    """Whether the response reached its proper end."""
    error: str | None = None
    """An error that came inside a 200 response."""
    size: int = 0

    def line(self, line: bytes) -> Json:
        """Takes one line of a server-sent event stream, and returns its event, if any."""
        if not line.startswith(b"data:"):
            return {}
        data = line[5:].strip()
        if data == b"[DONE]" and self.wire == "chat":
            self.finished = True
        event = _parse(data)
        return self._event(event) if isinstance(event, dict) else {}

    def body(self, body: bytes) -> None:
        """Takes a whole response that was not streamed."""
        parsed = _parse(body)
        for event in parsed if isinstance(parsed, list) else [parsed]:
            if isinstance(event, dict):
                self.size += len(body)
                self._event(event)
                self.finished = True
                if self.wire == "chat" and not event.get("choices"):
                    self.error = self.error or "The response has no choices."

    def _event(self, event: Json) -> Json:
        self.size += 4
        # Anthropic and Responses wrap the interesting part of some events.
        inner = _table(event, "message") or _table(event, "response") or event
        counts = _table(inner, "usage") or _table(inner, "usageMetadata")
        self.counts |= {name: value for name, value in counts.items() if value is not None}
        if problem := inner.get("error") or (event.get("type") == "error" and event):
            self.error = json.dumps(problem)
        self.finished |= _ENDS[self.wire](event)
        return event

    @property
    def usage(self) -> Usage | None:
        return _USAGE[self.wire](self.counts) if self.counts else None

    @property
    def hour_long_writes(self) -> int:
        """The cache writes that Anthropic bills at a higher rate."""
        return _count(_table(self.counts, "cache_creation"), "ephemeral_1h_input_tokens")


def _parse(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _table(parent: Json, name: str) -> Json:
    value = parent.get(name)
    return value if isinstance(value, dict) else {}


def _count(parent: Json, name: str) -> int:
    value = parent.get(name)
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def _any_has(event: Json, name: str, key: str) -> bool:
    items = event.get(name)
    return isinstance(items, list) and any(isinstance(i, dict) and i.get(key) for i in items)


def _anthropic(counts: Json) -> Usage:
    return Usage(
        input=_count(counts, "input_tokens"),
        cache_read=_count(counts, "cache_read_input_tokens"),
        cache_write=_count(counts, "cache_creation_input_tokens"),
        output=_count(counts, "output_tokens"),
    )


def _openai(counts: Json, prompt: str, completion: str) -> Usage:
    details = _table(counts, f"{prompt}_details")
    read, write = _count(details, "cached_tokens"), _count(details, "cache_write_tokens")
    sent = _count(counts, prompt)
    # Some compatible servers count reasoning in the total alone.
    output = max(_count(counts, completion), _count(counts, "total_tokens") - sent)
    fresh = max(0, sent - read - write)
    return Usage(input=fresh, cache_read=read, cache_write=write, output=output)


def _gemini(counts: Json) -> Usage:
    read = _count(counts, "cachedContentTokenCount")
    sent = _count(counts, "promptTokenCount") + _count(counts, "toolUsePromptTokenCount")
    output = _count(counts, "candidatesTokenCount") + _count(counts, "thoughtsTokenCount")
    return Usage(input=max(0, sent - read), cache_read=read, output=output)


_USAGE: dict[Wire, Callable[[Json], Usage]] = {
    "messages": _anthropic,
    "responses": lambda counts: _openai(counts, "input_tokens", "output_tokens"),
    "chat": lambda counts: _openai(counts, "prompt_tokens", "completion_tokens"),
    "gemini": _gemini,
}

_ENDS: dict[Wire, Callable[[Json], bool]] = {
    "messages": lambda event: event.get("type") == "message_stop",
    "responses": lambda event: event.get("type") in ("response.completed", "response.incomplete"),
    "chat": lambda event: _any_has(event, "choices", "finish_reason"),
    "gemini": lambda event: (
        _any_has(event, "candidates", "finishReason")
        or "blockReason" in _table(event, "promptFeedback")
    ),
}
