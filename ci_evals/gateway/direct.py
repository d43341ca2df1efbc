"""A request of ci-evals' own, with the gateway's retries and metering."""

import json

from ci_evals.gateway.faults import gist
from ci_evals.gateway.forward import forward
from ci_evals.gateway.gateway import Gateway
from ci_evals.gateway.routing import route
from ci_evals.gateway.ticket import Ticket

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
    """Sends one request, and returns the response's body.

    It raises `ConnectionError`, with the reason, if there is none.
    """
    reply = _Reply()
    forward(
        gateway, ticket, route(ticket.provider, path, json.dumps(body).encode()), _HEADERS, reply
    )
    if problem := ticket.stop or ticket.trouble:
        raise ConnectionError(problem.reason)
    if reply.status != 200:
        raise ConnectionError(gist(reply.body.decode(errors="replace")))
    return reply.body
