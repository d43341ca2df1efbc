"""Reading the tokens, and any error, out of a provider's response as it passes."""

import json
from dataclasses import dataclass, field

from ci_evals.gateway.wires import FORMATS
from ci_evals.gateway.wires.format import Json, count, table
from ci_evals.model.usage import Usage
from ci_evals.model.variant import Wire


@dataclass
class Meter:
    """What one response has reported so far: its tokens, its end, and any error."""

    wire: Wire
    counts: Json = field(default_factory=dict)
    finished: bool = False
    """Whether the response reached its proper end."""
    error: str | None = None
    """An error that came inside a 200 response."""
    size: int = 0
    _saw_last_line: bool = False

    def line(self, line: bytes) -> Json:
        """Takes one line of a server-sent event stream, and returns its event, if any."""
        if not line.startswith(b"data:"):
            return {}
        data = line[5:].strip()
        if data == FORMATS[self.wire].last_data:
            self.finished = self._saw_last_line = True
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
                self.error = self.error or FORMATS[self.wire].flaw(event)

    def _event(self, event: Json) -> Json:
        self.size += 4
        # Anthropic and Responses wrap the interesting part of some events.
        inner = table(event, "message") or table(event, "response") or event
        counts = table(inner, "usage") or table(inner, "usageMetadata")
        self.counts |= {name: value for name, value in counts.items() if value is not None}
        if problem := inner.get("error") or (event.get("type") == "error" and event):
            self.error = json.dumps(problem)
        self.finished |= FORMATS[self.wire].is_end(event)
        return event

    @property
    def usage(self) -> Usage | None:
        return FORMATS[self.wire].usage(self.counts) if self.counts else None

    @property
    def usage_is_final(self) -> bool:
        """Whether no later part of the stream can change the token counts."""
        return self._saw_last_line or (self.finished and FORMATS[self.wire].usage_at_end)

    @property
    def hour_long_writes(self) -> int:
        """The cache writes that Anthropic bills at a higher rate."""
        return count(table(self.counts, "cache_creation"), "ephemeral_1h_input_tokens")


def _parse(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None
