"""Passing a live response on after a replay, when its tool calls may name recorded ids."""

from ci_evals.gateway.connection import ResponseWriter
from ci_evals.gateway.replay.events import event_of, fragments_of
from ci_evals.gateway.replay.replayer import Replayer
from ci_evals.model.variant import Wire


class TranslatingWriter:
    """A `ResponseWriter` that buffers a stream from its first tool call, to rewrite that whole."""

    def __init__(self, client: ResponseWriter, replayer: Replayer, wire: Wire) -> None:
        self._client, self._replayer, self._wire = client, replayer, wire
        self._held = b""

    @property
    def gone(self) -> bool:
        return self._client.gone

    def whole(self, status: int, content_type: str, body: bytes) -> None:
        if status == 200:
            body = self._replayer.for_agent(self._wire, body, streamed=False)
        self._client.whole(status, content_type, body)

    def begin(self) -> None:
        self._client.begin()

    def chunk(self, content: bytes) -> None:
        events = filter(None, map(event_of, content.split(b"\n")))
        if self._held or any(p.is_call for each in events for p in fragments_of(self._wire, each)):
            self._held += content
        else:
            self._client.chunk(self._replayer.for_agent(self._wire, content, streamed=True))

    def end(self, *, cut: bool) -> None:
        if self._held:
            self._client.chunk(self._replayer.for_agent(self._wire, self._held, streamed=True))
        self._client.end(cut=cut)
