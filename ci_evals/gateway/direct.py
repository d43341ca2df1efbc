"""A request of ci-evals' own, with the gateway's retries and metering."""

import json

from ci_evals.gateway.faults import gist
from ci_evals.gateway.forward import forward
from ci_evals.gateway.gateway import Gateway
from ci_evals.gateway.ticket import Ticket
from ci_evals.gateway.wires import route

_HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01"}


class _Reply:
    status, body = 200, b""

    def whole(self, status: int, content_type: str, body: bytes) -> None:
        self.status, self.body = status, body

    def begin(self) -> None:
        pass

    def chunk(self, content: bytes) -> None:
        self.body += content

    def end(self, *, cut: bool) -> None:
        pass


def call_model(gateway: Gateway, ticket: Ticket, path: str, body: object) -> bytes:
    """The response's body. Raises `ConnectionError`, with the reason, if there is none."""
    reply = _Reply()
    forward(
        gateway, ticket, route(ticket.provider, path, json.dumps(body).encode()), _HEADERS, reply
    )
    if problem := ticket.verdict or ticket.trouble:
        raise ConnectionError(problem[1])
    if reply.status != 200:
        raise ConnectionError(gist(reply.body.decode(errors="replace")))
    return reply.body
