"""Forwarding one request to the provider and its response back, with retries."""

import time
from collections.abc import Iterator, Mapping

from requests import Response

from ci_evals.config.secrets import find_key
from ci_evals.errors import root_cause
from ci_evals.gateway.connection import ResponseWriter
from ci_evals.gateway.failure import EARLY_RETRIES, Failure, note_failure, note_safety_block
from ci_evals.gateway.faults import LONGEST_WAIT, is_unknown_model, retry_after
from ci_evals.gateway.gateway import Gateway, chunks_of, lines_of
from ci_evals.gateway.routing import Request, error_body, provider_headers
from ci_evals.gateway.ticket import PendingRequest, Ticket
from ci_evals.model.usage import Usage

# Without this beta, Anthropic doesn't say when it drops another organization's thinking.
_REPORT_DROPPED_THINKING = "thinking-binding-controls-2026-08-01"


def forward(
    gateway: Gateway,
    ticket: Ticket,
    request: Request,
    headers: Mapping[str, str],
    client: ResponseWriter,
) -> None:
    """Takes one request to the provider with the real key, and its response to the agent.

    The request is refused if the ticket has reached a limit. After a transient fault it is retried,
    and the wait is taken off the agent's clock. Any other failure is noted on the ticket, which
    decides whose fault the attempt's end is, and then passed on.
    """
    provider = ticket.provider
    backoff = gateway.backoff(provider.name, request.model)
    key = find_key(provider, gateway.environment)
    headers = {
        **headers,
        **provider_headers(provider, request.wire, key),
        "accept-encoding": "identity",
    }
    if request.continues and provider.name == "anthropic" and b'"signature"' in request.body:
        betas = [headers.get("anthropic-beta", ""), _REPORT_DROPPED_THINKING]
        headers["anthropic-beta"] = ",".join(filter(None, betas))
    ticket.requests += 1
    failures, delayed = 0, False
    while True:
        if stop := gateway.refusal_of(ticket.caller):
            ticket.end(*stop)
        # A CLI that has given up on a request sends it again, and both would be billed.
        if delayed and client.gone:
            ticket.note_trouble(
                request, "provider_fault", f"The agent gave up waiting for `{provider.name}`."
            )
            return
        if reason := ticket.refusal(request):
            client.whole(400, "application/json", error_body(400, reason))
            return
        started = time.monotonic()
        if wait := backoff.remaining():
            time.sleep(min(wait, 0.05))
            ticket.credit(started)
            delayed = True
            continue
        failure = _send_once(gateway, ticket, request, headers, client)
        if failure is None:
            return
        if request.free or failure.fault != "transient":
            break
        ticket.credit(started)
        failures, delayed = failures + 1, True
        asked_wait = retry_after(failure.headers, failure.text)
        is_early = not (ticket.turns or failure.is_rate_limit)
        allowed = min(gateway.retries, EARLY_RETRIES) if is_early else gateway.retries
        if failures > allowed or (asked_wait or 0) > LONGEST_WAIT:
            ticket.end("provider_fault", failure.describe(provider.name))
            break
        ticket.retries += 1
        backoff.hold(asked_wait, failures)
    # A provider that has lost a stored response may answer 404.
    is_refusal = failure.fault == "request" or (
        failure.status == 404 and not is_unknown_model(failure.text)
    )
    if request.continues and is_refusal and not request.free:
        reason = failure.describe(provider.name)
        ticket.reject_replay(f"The provider refused a replayed conversation. {reason}")
    else:
        note_failure(gateway, ticket, request, failure)
    if failure.stream and failure.fault != "transient":
        # An agent may handle the error, as by compacting, only if it comes in the stream.
        client.begin()
        client.chunk(failure.stream)
        client.end(cut=False)
        return
    status = failure.status if failure.status and failure.status >= 400 else 502
    body = failure.text.encode() if status == failure.status else error_body(502, failure.text)
    client.whole(status, "application/json", body)


def _send_once(
    gateway: Gateway,
    ticket: Ticket,
    request: Request,
    headers: Mapping[str, str],
    client: ResponseWriter,
) -> Failure | None:
    """Sends a request and meters its response. Returns any failure that the agent has not seen."""
    pending = ticket.begin_request(request)
    billed = False
    try:
        with gateway.send("POST", request.url, request.body, headers) as response:
            billed = response.status_code == 200
            kind = response.headers.get("content-type", "")
            if billed and ("event-stream" in kind or (request.streamed and not kind)):
                failure = _relay_stream(gateway, ticket, pending, response, client)
            else:
                failure = _relay_body(gateway, ticket, pending, response, client)
            # A request that fails before any output is free, unless it reports tokens.
            billed &= failure is None or pending.meter.usage is not None
            return failure
    except OSError as error:
        return Failure(None, gateway.scrubber.text(root_cause(error)))
    finally:
        ticket.end_request(pending, billed=billed)


def _relay_body(
    gateway: Gateway,
    ticket: Ticket,
    pending: PendingRequest,
    response: Response,
    client: ResponseWriter,
) -> Failure | None:
    """Passes on a response that is not streamed, unless it is an error."""
    body = gateway.scrubber.bytes(b"".join(_timed_chunks(response, pending)))
    if response.status_code == 200:
        pending.meter.body(body)
    if not pending.meter.finished or pending.meter.error:
        return Failure(response.status_code, body.decode(errors="replace"), response.headers)
    pending.response += body
    # Counted before the agent has it, or its next request could slip past a cap.
    _finish_request(ticket, pending)
    client.whole(200, response.headers.get("content-type", "application/json"), body)
    return None


def _relay_stream(
    gateway: Gateway,
    ticket: Ticket,
    pending: PendingRequest,
    response: Response,
    client: ResponseWriter,
) -> Failure | None:
    """Passes a stream on as it comes, from its first content.

    Providers send errors after their opening events too, and only one that the agent has seen
    nothing of can be retried.
    """
    meter, request = pending.meter, pending.request
    pending.streamed, begun = True, False
    buffered, error = b"", None
    cause = "the stream ended early"
    try:
        for lines in lines_of(_timed_chunks(response, pending)):
            for line in map(gateway.scrubber.bytes, lines):
                event = meter.line(line)
                if not (request.usage_added and event.get("usage") and not event.get("choices")):
                    buffered += line
                    pending.response += line
            if meter.error and not (begun or meter.has_content):
                error = error or meter.error
                continue
            # Clients act on the last event without waiting for the stream to close.
            if meter.usage_is_final and not meter.error:
                _finish_request(ticket, pending)
            if meter.has_content and not begun:
                begun = True
                client.begin()
            if begun and buffered:
                client.chunk(buffered)
                buffered = b""
    except OSError as problem:
        cause = gateway.scrubber.text(root_cause(problem))
    if not begun:
        return Failure(200, error or cause, stream=buffered if error else b"")
    if meter.error or not meter.finished:
        failure = Failure(200, meter.error or cause)
        note_failure(gateway, ticket, request, failure)
        if meter.error and failure.fault == "transient":
            wait = retry_after({}, failure.text)
            backoff = gateway.backoff(ticket.provider.name, request.model)
            backoff.hold(wait and min(wait, LONGEST_WAIT), ticket.broken_streams)
    _finish_request(ticket, pending)
    client.end(cut=not meter.finished and not meter.error)
    return None


def _finish_request(ticket: Ticket, pending: PendingRequest) -> None:
    """Counts a response that has ended, and notes it if a safety filter was what ended it."""
    meter = pending.meter
    # Anthropic charges nothing for a request that it refuses before any output.
    is_free = meter.block and meter.wire == "messages" and not (meter.usage or Usage()).output
    if meter.block:
        note_safety_block(ticket, pending.request, meter.block)
    ticket.end_request(pending, billed=not is_free)


def _timed_chunks(response: Response, pending: PendingRequest) -> Iterator[bytes]:
    """A response's chunks, noting when each came, so that a silent provider can be detected."""
    for chunk in chunks_of(response):
        pending.heard_at = time.monotonic()
        yield chunk
