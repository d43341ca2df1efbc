"""A dialogue from the host, with the gateway's retries and metering."""

from ci_evals.gateway.dialogue.dialogue import HEADERS, Dialogue, NoReply
from ci_evals.gateway.dialogue.terms import Terms
from ci_evals.gateway.forward import forward
from ci_evals.gateway.gateway import Gateway
from ci_evals.gateway.routing import Unroutable, route
from ci_evals.gateway.ticket import Ticket
from ci_evals.model.variant import Wire


class _Reply:
    status, body, gone = 200, b"", False

    def whole(self, status: int, content_type: str, body: bytes) -> None:
        self.status, self.body = status, body

    def begin(self) -> None:
        pass

    def chunk(self, content: bytes) -> None:
        self.body += content

    def end(self, *, cut: bool) -> None:
        pass


def direct_dialogue(
    gateway: Gateway, ticket: Ticket, terms: Terms, *, lenient: bool, wire: Wire | None = None
) -> Dialogue:
    """A dialogue whose requests are counted on `ticket`."""

    def send(path: str, body: bytes) -> tuple[int, bytes]:
        reply = _Reply()
        try:
            forward(gateway, ticket, route(ticket.provider, path, body), HEADERS, reply)
        except Unroutable as problem:
            raise NoReply(str(problem)) from None
        if ticket.stop:
            raise NoReply(ticket.stop.reason)
        return reply.status, reply.body

    return Dialogue(terms, send, lenient=lenient, wire=wire)
