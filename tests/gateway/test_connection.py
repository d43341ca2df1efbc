"""The gateway's HTTP, as clients other than the tested agents may speak it."""

import socket

import pytest

from ci_evals.gateway.connection import Connection

HEAD = b"POST /a HTTP/1.1\r\nhost: x\r\n"


def exchange(sent):
    """The bodies that were read, and all that was answered, with 200 for each request."""
    ours, theirs = socket.socketpair()
    with ours:
        ours.sendall(sent)
        ours.shutdown(socket.SHUT_WR)
        with theirs:
            connection, bodies = Connection(theirs), []
            for request in connection.requests():
                bodies.append(request.body)
                connection.whole(200, "text/plain", b"ok")
        return bodies, ours.makefile("rb").read()


def test_a_chunked_body_with_trailers_leaves_the_next_request_whole():
    chunked = HEAD + b"transfer-encoding: chunked\r\n\r\n2;x=y\r\nab\r\n0\r\nsum: 1\r\n\r\n"
    bodies, answered = exchange(chunked + HEAD + b"content-length: 1\r\n\r\nc")
    assert bodies == [b"ab", b"c"]
    assert answered.count(b"HTTP/1.1 200") == 2


@pytest.mark.parametrize(
    "rest", [b"content-length: -1\r\n\r\n", b"content-length: 9\r\n\r\nshort", b"no colon\r\n\r\n"]
)
def test_a_malformed_request_is_refused(rest):
    bodies, answered = exchange(HEAD + rest)
    assert bodies == []
    assert answered.startswith(b"HTTP/1.1 400")
