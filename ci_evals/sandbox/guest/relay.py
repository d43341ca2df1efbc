"""Listens on a container's loopback, and carries each connection over stdin and stdout.

A frame is a connection's number, a length, and that many bytes. An empty frame ends the
connection in its direction. The first frame, on connection 0, holds the port.
"""

import contextlib
import itertools
import os
import socket
import struct
import sys
import threading

HEADER = struct.Struct("!II")
writing = threading.Lock()
connections: dict[int, socket.socket] = {}


def send(number: int, data: bytes) -> None:
    with writing:
        sys.stdout.buffer.write(HEADER.pack(number, len(data)) + data)
        sys.stdout.buffer.flush()


def carry_out(number: int, connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := connection.recv(1 << 16):
            send(number, data)
    send(number, b"")


def accept(listener: socket.socket) -> None:
    for number in itertools.count(1):
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connections[number] = connection
        threading.Thread(target=carry_out, args=(number, connection), daemon=True).start()


def main() -> None:
    # The same port in every trial if it is free, since agents see it in their variables.
    for port in (*range(28417, 28481), 0):
        with contextlib.suppress(OSError):
            listener = socket.create_server(("127.0.0.1", port), backlog=128)
            break
    send(0, b"%d" % listener.getsockname()[1])
    threading.Thread(target=accept, args=(listener,), daemon=True).start()
    while len(header := sys.stdin.buffer.read(HEADER.size)) == HEADER.size:
        number, length = HEADER.unpack(header)
        data = sys.stdin.buffer.read(length)
        with contextlib.suppress(OSError, KeyError):
            if data:
                connections[number].sendall(data)
            else:
                with connections.pop(number) as connection:
                    connection.shutdown(socket.SHUT_RDWR)
    os._exit(0)


if __name__ == "__main__":
    main()
