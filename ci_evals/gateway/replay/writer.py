"""Passing a live response on after a replay, when it may use recorded values."""

from collections.abc import Callable

from ci_evals.gateway.connection import ResponseWriter
from ci_evals.gateway.replay.aliases import AmbiguousUse
from ci_evals.gateway.replay.events import event_of, fragments_of
from ci_evals.gateway.replay.replayer import Replayer
from ci_evals.model.variant import Wire

_THINKING = ("thinking", "reasoning", "reasoning_content")


class TranslatingWriter:
    """A `ResponseWriter` that holds a stream back once the thinking ends, to rewrite it whole.

    If the response uses a value in a form that can't be translated, the agent gets none of it, and
    `refuse` is called with that value.
    """

    def __init__(
        self, client: ResponseWriter, replayer: Replayer, wire: Wire, refuse: Callable[[str], None]
    ) -> None:
        self._client, self._replayer, self._wire, self._refuse = client, replayer, wire, refuse
        self._held = b""

    @property
    def gone(self) -> bool:
        return self._client.gone

    def whole(self, status: int, content_type: str, body: bytes) -> None:
        body = self._translated(body, streamed=False) if status == 200 else body
        self._client.whole(status, content_type, body)

    def begin(self) -> None:
        self._client.begin()

    def chunk(self, content: bytes) -> None:
        events = filter(None, map(event_of, content.split(b"\n")))
        pieces = (piece for each in events for piece in fragments_of(self._wire, each))
        if self._held or any(e.field not in _THINKING and e.holder[e.field] for e in pieces):
            self._held += content
        elif translated := self._translated(content, streamed=True):
            self._client.chunk(translated)

    def end(self, *, cut: bool) -> None:
        if translated := self._translated(self._held, streamed=True):
            self._client.chunk(translated)
        self._client.end(cut=cut)

    def _translated(self, content: bytes, *, streamed: bool) -> bytes:
        try:
            return self._replayer.for_agent(self._wire, content, streamed)
        except AmbiguousUse as value:
            self._refuse(str(value))
            return b""
