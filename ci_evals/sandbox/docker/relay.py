"""The host's side of guest/relay.py.

The relay is a second container in the sandbox's network namespace, so the agent can't stop it and
the eval's image needs no interpreter. Its traffic goes over the Docker API's attach stream.
"""

import queue
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from docker.utils.socket import STDOUT, SocketError, frames_iter

from ci_evals.errors import SandboxError
from ci_evals.sandbox import guest
from ci_evals.sandbox.docker.engine import hang_up, remove_container, send
from ci_evals.sandbox.guest.relay import HEADER
from ci_evals.sandbox.protocol import PYTHON_IMAGE, Handler

_MOST_CONNECTIONS = 256


class Relay:
    """A port on a sandbox's loopback, whose connections are forwarded to `handler`."""

    def __init__(self, api: Any, beside: str, labels: dict[str, str], handler: Handler) -> None:
        self._api, self._handler = api, handler
        self._writing = threading.Lock()
        self._connections: dict[int, socket.socket] = {}
        self._ports: queue.Queue[int | None] = queue.Queue()
        self.broken = False
        self._container = api.create_container(
            PYTHON_IMAGE,
            entrypoint=["python3", "-I", "-S", "-c", guest.source("relay.py")],
            user="65534",
            stdin_open=True,
            labels=labels,
            use_config_proxy=False,
            host_config=api.create_host_config(
                network_mode=f"container:{beside}",
                cap_drop=["ALL"],
                mem_limit=256 << 20,
                log_config={"type": "none"},
            ),
        )["Id"]
        self._stream = api.attach_socket(self._container, {"stdin": 1, "stdout": 1, "stream": 1})

    def start(self) -> int:
        self._api.start(self._container)
        threading.Thread(target=self._forward_from_sandbox, daemon=True).start()
        with suppress(queue.Empty):
            if port := self._ports.get(timeout=120):
                return port
        raise SandboxError(f"The relay to the gateway did not start in the image {PYTHON_IMAGE}.")

    def close(self) -> None:
        hang_up(self._stream)
        remove_container(self._api, self._container)

    def _frames(self) -> Iterator[tuple[int, bytes]]:
        buffer = bytearray()
        for stream, chunk in frames_iter(self._stream, tty=False):
            buffer += chunk if stream == STDOUT else b""
            while len(buffer) >= HEADER.size:
                number, length = HEADER.unpack_from(buffer)
                if len(buffer) < HEADER.size + length:
                    break
                yield number, bytes(buffer[HEADER.size : HEADER.size + length])
                del buffer[: HEADER.size + length]

    def _forward_from_sandbox(self) -> None:
        """Hands each frame from the relay to its connection, until the relay ends."""
        opened: set[int] = set()
        with suppress(OSError, SocketError, ValueError):
            for number, data in self._frames():
                if number == 0:
                    self._ports.put(int(data))
                    continue
                if number not in opened:
                    opened.add(number)
                    self._open(number)
                with suppress(OSError, KeyError):
                    if data:
                        self._connections[number].sendall(data)
                    else:
                        self._connections[number].shutdown(socket.SHUT_WR)
        self.broken = True
        self._ports.put(None)
        for connection in list(self._connections.values()):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _open(self, number: int) -> None:
        if len(self._connections) >= _MOST_CONNECTIONS:
            self._send(number, b"")
            return
        self._connections[number], theirs = socket.socketpair()
        threading.Thread(target=self._handler, args=(theirs,), daemon=True).start()
        threading.Thread(target=self._forward_to_sandbox, args=(number,), daemon=True).start()

    def _forward_to_sandbox(self, number: int) -> None:
        with suppress(OSError), self._connections[number] as connection:
            while data := connection.recv(1 << 16):
                self._send(number, data)
        del self._connections[number]
        with suppress(OSError):
            self._send(number, b"")

    def _send(self, number: int, data: bytes) -> None:
        with self._writing:
            if self._stream.closed:
                raise BrokenPipeError
            send(self._stream, HEADER.pack(number, len(data)) + data)
