"""A conversation with tools, in whichever wire format suits its provider and model."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from ci_evals.gateway.dialogue import chat, gemini, messages, responses
from ci_evals.gateway.dialogue.terms import Offer, Said, Speech, Terms, Use, stated
from ci_evals.gateway.faults import classify, gist, names_no_model
from ci_evals.gateway.metering import Meter
from ci_evals.gateway.wires.format import Json
from ci_evals.model.variant import Wire

Send = Callable[[str, bytes], tuple[int, bytes]]
"""Posts a body to a path of the gateway, and gives the status and all that came of the response."""

HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
_SPEECH: dict[Wire, Speech] = {
    "chat": chat,
    "gemini": gemini,
    "messages": messages,
    "responses": responses,
}
# The gateway ends a caller's requests sooner, if its streams keep breaking off.
_MOST_TRIES = 8


class NoReply(Exception):
    """The model gave no response that can be used. The message says why."""


class Dialogue:
    """One conversation. `lenient` lets it drop a temperature that the model refuses."""

    def __init__(
        self, terms: Terms, send: Send, *, lenient: bool = False, wire: Wire | None = None
    ) -> None:
        self.terms, self.wire = terms, wire or terms.provider.wire_for(terms.model)
        self._send, self._lenient = send, lenient
        self._history: list[Json] = []

    def start(self, system: str, text: str) -> None:
        """Begins afresh, keeping what has been learnt about the model."""
        self.terms, self._history = replace(self.terms, system=system), []
        self.say(text)

    def say(self, text: str) -> None:
        self._history.append(_SPEECH[self.wire].user(text))

    def answer(self, results: Sequence[tuple[Use, str]]) -> None:
        self._history += _SPEECH[self.wire].results(results)

    def ask(self, tools: Sequence[Offer] = ()) -> Said:
        """The model's next response, with `tools` in place of the usual ones if any are given."""
        for _ in range(_MOST_TRIES):
            terms = replace(self.terms, tools=tools or self.terms.tools)
            path, body = _SPEECH[self.wire].request(terms, self._history)
            status, reply = self._send(path, json.dumps(stated(body)).encode())
            problem = reply.decode(errors="replace")
            if status == 200:
                meter, events = _events(self.wire, reply)
                if meter.succeeded:
                    return self._heard(events)
                if meter.block:
                    raise NoReply(meter.block)
                problem = meter.error or "The response broke off."
            fault = classify(status, problem)
            if fault == "malformed":
                # The provider kept the model's garbled call to itself, so the model said nothing.
                return Said()
            if not (fault == "passing" if status == 200 else self._adapts(status, problem)):
                break
        raise NoReply(gist(problem))

    def _heard(self, events: list[Json]) -> Said:
        try:
            said = _SPEECH[self.wire].said(events)
        except (ValueError, TypeError, LookupError, AttributeError):
            raise NoReply("The response is unreadable: it holds no message.") from None
        self._history += said.items
        return said

    def _adapts(self, status: int, complaint: str) -> bool:
        """Changes what the provider has complained of, unless the user asked for it."""
        terms = self.terms

        def names(pattern: str) -> bool:
            return status in (400, 422) and bool(re.search(pattern, complaint, re.IGNORECASE))

        no_such_api = (
            status in (404, 405) or names("/responses|endpoint|route")
        ) and not names_no_model(complaint)
        if self._lenient and terms.temperature is not None and names("temperature"):
            self.terms = replace(terms, temperature=None)
        elif terms.must_call and names("tool.choice|forced tool"):
            self.terms = replace(terms, must_call=False)
        elif self.wire == "chat" and terms.streams and names(r"\bstream"):
            self.terms = replace(terms, streams=False)
        elif self.wire == "responses" and len(self._history) == 1 and no_such_api:
            # OPENAI_BASE_URL often names a server that has only Chat Completions.
            self.wire = "chat"
        else:
            return False
        return True


def _events(wire: Wire, reply: bytes) -> tuple[Meter, list[Json]]:
    """A response's events. A server that doesn't stream sends it whole, which counts as one."""
    meter = Meter(wire)
    if reply.lstrip().startswith((b"{", b"[")):
        return meter, meter.body(reply)
    return meter, list(filter(None, map(meter.line, reply.split(b"\n"))))
