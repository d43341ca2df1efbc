"""Answering an agent's request: from a recording if one fits, and else from its provider."""

import time
from collections.abc import Mapping

from ci_evals.gateway.forward import forward
from ci_evals.gateway.gateway import Gateway
from ci_evals.gateway.replay.writer import TranslatingWriter
from ci_evals.gateway.reply import ReplyWriter
from ci_evals.gateway.routing import Request, error_body
from ci_evals.gateway.ticket import Ticket


def answer(
    gateway: Gateway,
    ticket: Ticket,
    request: Request,
    headers: Mapping[str, str],
    client: ReplyWriter,
) -> None:
    """Answers one request. A replayed response counts towards every limit but the run's budget."""
    replayer, started = ticket.replayer, time.monotonic()
    if replayer is None:
        forward(gateway, ticket, request, headers, client)
        return
    exchange = None if ticket.limit_reached(request) else replayer.take(request)
    if exchange is None:
        request, continues = replayer.for_provider(request)
        ticket.credit(started)
        writer = (
            TranslatingWriter(client, replayer, request.wire) if replayer.translates else client
        )
        forward(gateway, ticket, request, headers, writer, continues=continues)
        return
    ticket.credit(started)
    if reason := ticket.count_replayed(request, exchange):
        client.whole(400, "application/json", error_body(400, reason))
    elif exchange.streamed:
        client.begin()
        client.chunk(replayer.serve(exchange))
        client.end(cut=False)
    else:
        client.whole(200, "application/json", replayer.serve(exchange))
