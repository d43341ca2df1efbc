"""The HTTP side that a sandbox talks to. It serves handed-over sockets, and opens no port."""

import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from hmac import compare_digest
from http.server import BaseHTTPRequestHandler
from io import BufferedReader
from typing import Any, cast
from urllib.parse import parse_qs, urlsplit

from ci_evals.gateway import tunnel
from ci_evals.gateway.forward import forward
from ci_evals.gateway.gateway import Gateway
from ci_evals.gateway.ticket import Ticket
from ci_evals.gateway.wires import Unroutable, error_body, route

_LARGEST_REQUEST = 64 << 20
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_HOP_HEADERS = (
    *("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization", "te"),
    *("upgrade", "expect", "transfer-encoding", "content-length"),
)
_ACCOUNT_HEADERS = ("cookie", "openai-organization", "openai-project", "x-goog-user-project")


@dataclass(frozen=True)
class Door:
    """What one sandbox may reach."""

    allow_hosts: Sequence[str] = ()
    gateway: Gateway | None = None
    ticket: Ticket | None = None

    def serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            _Handler(connection, self)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, door: Door) -> None:
        self.door = door
        super().__init__(connection, ("sandbox", 0), cast(Any, None))

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _dispatch(self) -> None:
        try:
            body = self._body()
            target = urlsplit(self.path)
            own = not target.scheme or target.netloc == self._own_address()
            if self.command == "CONNECT":
                self._tunnel()
            elif own:
                self._model(body)
            else:
                self._proxy(body)
        except Unroutable as problem:
            self._refuse(problem.status, str(problem))
        except tunnel.Forbidden as problem:
            self._refuse(403, str(problem))
        except ValueError as problem:
            self._refuse(400, f"The request is malformed: {problem}")
        except OSError as problem:
            self._refuse(502, f"The connection failed: {problem}")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_CONNECT = _dispatch

    def _own_address(self) -> str | None:
        """A client that ignores NO_PROXY sends its model calls as proxy requests."""
        return urlsplit(self.path).netloc if self._has_placeholder() else None

    def _has_placeholder(self) -> bool:
        ticket = self.door.ticket
        offered = [self.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS]
        offered += parse_qs(urlsplit(self.path).query).get("key", [])
        return ticket is not None and any(
            compare_digest(each.encode(), ticket.placeholder.encode()) for each in offered
        )

    def _model(self, body: bytes) -> None:
        gateway, ticket = self.door.gateway, self.door.ticket
        if not gateway or not ticket or self.command != "POST":
            raise Unroutable(404, "ci-evals opens only model endpoints, to POST requests.")
        if ticket.closed or not self._has_placeholder():
            raise Unroutable(401, "That is not this trial's placeholder key.")
        headers = self._headers_without(*_KEY_HEADERS, *_ACCOUNT_HEADERS)
        headers["content-type"] = "application/json"
        forward(gateway, ticket, route(ticket.provider, self.path, body), headers, self)

    def _tunnel(self) -> None:
        host, _, port = self.path.rpartition(":")
        with tunnel.connect(self.door.allow_hosts, host, int(port)) as remote:
            remote.settimeout(None)
            self._write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            read = cast(BufferedReader, self.rfile).read1
            sending = threading.Thread(target=tunnel.pump, args=(read, remote), daemon=True)
            sending.start()
            tunnel.pump(remote.recv, self.connection)
            sending.join()
        self.close_connection = True

    def _proxy(self, body: bytes) -> None:
        target = urlsplit(self.path)
        if target.scheme != "http":
            raise ValueError("use CONNECT for anything but http://")
        headers = self._headers_without()
        headers |= {"host": target.netloc, "connection": "close", "content-length": str(len(body))}
        path = target._replace(scheme="", netloc="").geturl() or "/"
        head = [f"{self.command} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
        allowed = self.door.allow_hosts
        with tunnel.connect(allowed, target.hostname or "", target.port or 80) as remote:
            remote.settimeout(None)
            remote.sendall("\r\n".join([*head, "", ""]).encode("latin-1") + body)
            tunnel.pump(remote.recv, self.connection)
        self.close_connection = True

    def _headers_without(self, *names: str) -> dict[str, str]:
        return {
            name.lower(): " ".join(value.split())
            for name, value in self.headers.items()
            if name.lower() not in (*_HOP_HEADERS, *names)
        }

    def _body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self._read(int(self.headers.get("content-length", 0)), 0)
        body = bytearray()
        while size := int(self.rfile.readline(100).partition(b";")[0], 16):
            body += self._read(size, len(body))
            self.rfile.readline(2)
        self.rfile.readline(2)
        return bytes(body)

    def _read(self, size: int, so_far: int) -> bytes:
        if not 0 <= size <= _LARGEST_REQUEST - so_far:
            raise Unroutable(413, f"The request is over {_LARGEST_REQUEST >> 20} MB.")
        return self.rfile.read(size)

    def _refuse(self, status: int, message: str) -> None:
        self.close_connection = True
        self.whole(status, "application/json", error_body(status, message))

    def _write(self, content: bytes) -> None:
        try:
            self.wfile.write(content)
        except OSError:
            self.close_connection = True

    def _head(self, status: int, content_type: str, *more: str) -> bytes:
        # None of the provider's own headers go on: they name the account.
        phrase = self.responses.get(status, ("Error",))[0]
        lines = [f"HTTP/1.1 {status} {phrase}", f"content-type: {content_type}", *more]
        lines += ["connection: close"] * self.close_connection
        return "\r\n".join([*lines, "", ""]).encode("latin-1")

    def whole(self, status: int, content_type: str, body: bytes) -> None:
        # The gateway has done all the retrying that is worth doing.
        head = self._head(
            status, content_type, f"content-length: {len(body)}", "x-should-retry: false"
        )
        self._write(head if self.command == "HEAD" else head + body)

    def begin(self) -> None:
        self._write(self._head(200, "text/event-stream", "transfer-encoding: chunked"))

    def chunk(self, content: bytes) -> None:
        self._write(b"%x\r\n%s\r\n" % (len(content), content))

    def end(self, *, cut: bool) -> None:
        if cut:
            self.close_connection = True
        else:
            self._write(b"0\r\n\r\n")
