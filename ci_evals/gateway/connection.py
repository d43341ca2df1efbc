"""One HTTP/1.1 connection from a sandbox: reading its requests, and writing the responses."""

import select
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from http.client import responses
from typing import Protocol

import h11

from ci_evals.gateway.routing import RefusedRequest, error_body

_LARGEST_REQUEST = 64 << 20
_LARGEST_HEAD = 256 << 10
_HOP_HEADERS = (
    *("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization", "te"),
    *("upgrade", "expect", "transfer-encoding", "content-length", "trailer"),
)


@dataclass(frozen=True)
class HttpRequest:
    """A whole request, as the sandbox sent it."""

    method: str
    target: str
    headers: dict[str, str]
    """By name in lower case, without the hop-by-hop ones."""
    body: bytes


class ResponseWriter(Protocol):
    """Where a response is written for the agent. Writing after it hung up is no error."""

    @property
    def gone(self) -> bool:
        """Whether the agent has stopped waiting."""

    def whole(self, status: int, content_type: str, body: bytes) -> None:
        """Writes a response that is not streamed."""

    def begin(self) -> None:
        """Starts a stream of events."""

    def chunk(self, content: bytes) -> None: ...

    def end(self, *, cut: bool) -> None:
        """Ends a stream. `cut` lets the agent see that it broke off."""


class Connection:
    """The server's side of a connection. Writing after the client hung up is no error."""

    def __init__(self, client: socket.socket) -> None:
        self.socket = client
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=_LARGEST_HEAD)
        self._method = b""

    def requests(self) -> Iterator[HttpRequest]:
        """Each request in turn, for as long as the one before it was answered in full."""
        try:
            while request := self._read():
                yield request
                if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    return
                self._http.start_next_cycle()
        except h11.RemoteProtocolError as problem:
            self.refuse(problem.error_status_hint, f"The request is malformed: {problem}")
        except RefusedRequest as problem:
            self.refuse(problem.status, str(problem))

    @property
    def gone(self) -> bool:
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        try:
            return bool(poll.poll(0)) and not self.socket.recv(1, socket.MSG_PEEK)
        except OSError:
            return True

    def refuse(self, status: int, message: str) -> None:
        """Answers with an error, and ends the connection."""
        self._send_whole(status, "application/json", error_body(status, message), "close")

    def whole(self, status: int, content_type: str, body: bytes) -> None:
        self._send_whole(status, content_type, body, "keep-alive")

    def begin(self, status: int = 200, headers: dict[str, str] | None = None) -> None:
        """Starts a response whose body follows in chunks. By default it is a stream of events."""
        self._send(
            _head(status, {"content-type": "text/event-stream"} if headers is None else headers)
        )

    def chunk(self, content: bytes) -> None:
        self._send(h11.Data(data=content))

    def end(self, *, cut: bool) -> None:
        # A response with no end closes the connection, so the client sees that it broke off.
        if not cut:
            self._send(h11.EndOfMessage())

    def become_tunnel(self) -> bytes:
        """Accepts a CONNECT request, and returns what the client has already sent after it."""
        self._send(_head(200, {}))
        return self._http.trailing_data[0]

    def _send_whole(self, status: int, content_type: str, body: bytes, connection: str) -> None:
        # None of the provider's headers are passed on, since they name the account.
        headers = {
            "content-type": content_type,
            "content-length": str(len(body)),
            "connection": connection,
            # The gateway has done all the retrying that is worth doing.
            "x-should-retry": "false",
        }
        content = b"" if self._method == b"HEAD" else body
        self._send(_head(status, headers), h11.Data(data=content), h11.EndOfMessage())

    def _read(self) -> HttpRequest | None:
        head, body = self._next_event(), bytearray()
        if not isinstance(head, h11.Request):
            return None
        self._method = head.method
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := self._next_event(), h11.Data):
            body += event.data
            if len(body) > _LARGEST_REQUEST:
                raise RefusedRequest(413, f"The request is over {_LARGEST_REQUEST >> 20} MB.")
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        kept = {name: value for name, value in headers.items() if name not in _HOP_HEADERS}
        return HttpRequest(head.method.decode(), head.target.decode(), kept, bytes(body))

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self.socket.recv(1 << 16))
        return event

    def _send(self, *events: h11.Event) -> None:
        # h11 refuses a second response, as for an error that comes after a stream has begun.
        with suppress(OSError, h11.LocalProtocolError):
            self.socket.sendall(b"".join(self._http.send(each) or b"" for each in events))


def _head(status: int, headers: dict[str, str]) -> h11.Response:
    reason = responses.get(status, "Error")
    return h11.Response(status_code=status, headers=list(headers.items()), reason=reason)
