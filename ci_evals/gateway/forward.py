"""Taking one request to the provider and its response back, through any passing faults."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from requests import Response

from ci_evals.config.secrets import find_key
from ci_evals.errors import root_cause
from ci_evals.gateway.faults import LONGEST_WAIT, Fault, classify, gist, names_no_model, stated_wait
from ci_evals.gateway.gateway import Gateway
from ci_evals.gateway.reply import ReplyWriter
from ci_evals.gateway.routing import Request, error_body, key_headers
from ci_evals.gateway.streams import chunks_of, lines_of
from ci_evals.gateway.ticket import PendingRequest, Stop, Ticket
from ci_evals.model.trial import Ending

# Until a response has been paid for, a whole new trial costs no more than a retry.
_EARLY_RETRIES = 3


@dataclass(frozen=True)
class _Failure:
    """A request of which nothing has reached the agent yet."""

    status: int | None
    text: str
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def fault(self) -> Fault:
        return "passing" if self.status is None else classify(self.status, self.text)

    def told(self, provider: str) -> str:
        if self.status is None:
            return f"The connection to `{provider}` failed: {gist(self.text)}"
        how = "broke off its response" if self.status == 200 else f"answered {self.status}"
        return f"`{provider}` {how}: {gist(self.text)}"


def forward(
    gateway: Gateway,
    ticket: Ticket,
    request: Request,
    headers: Mapping[str, str],
    client: ReplyWriter,
    *,
    continues: bool = False,
) -> None:
    """Takes one request to the provider with the real key, and its response to the agent.

    The request is refused if the ticket has reached a limit. A passing fault is waited out and the
    request sent again, with the wait taken off the agent's clock. Any other failure is noted on the
    ticket, which decides whose fault the attempt's end is, and then passed on. `continues` says
    that the request holds replayed responses.
    """
    provider = ticket.provider
    backoff = gateway.backoff(provider.name, request.model)
    key = find_key(provider, gateway.environment)
    headers = {**headers, **key_headers(provider, request.wire, key), "accept-encoding": "identity"}
    ticket.requests += 1
    failures = 0
    while True:
        if stop := gateway.refusal_of(ticket.caller):
            ticket.end(*stop)
        if reason := ticket.refusal(request):
            client.whole(400, "application/json", error_body(400, reason))
            return
        started = time.monotonic()
        if wait := backoff.remaining():
            time.sleep(min(wait, 0.05))
            ticket.credit(started)
            continue
        failure = _exchange(gateway, ticket, request, headers, client)
        if failure is None:
            return
        if request.free or failure.fault != "passing":
            break
        ticket.credit(started)
        failures += 1
        stated = stated_wait(failure.headers, failure.text)
        patient = ticket.turns or failure.status == 429
        allowed = gateway.retries if patient else min(gateway.retries, _EARLY_RETRIES)
        if failures > allowed or (stated or 0) > LONGEST_WAIT:
            ticket.end("provider_fault", failure.told(provider.name))
            break
        ticket.retries += 1
        backoff.hold(stated, failures)
    if continues and ticket.replayer and failure.fault == "request" and not request.free:
        ticket.replayer.rejected = True
        said = failure.told(provider.name)
        ticket.end("provider_fault", f"The provider refused a replayed conversation. {said}")
    _note(gateway, ticket, request, failure)
    status = failure.status if failure.status and failure.status >= 400 else 502
    body = failure.text.encode() if status == failure.status else error_body(502, failure.text)
    client.whole(status, "application/json", body)


def _exchange(
    gateway: Gateway,
    ticket: Ticket,
    request: Request,
    headers: Mapping[str, str],
    client: ReplyWriter,
) -> _Failure | None:
    """Sends a request once and meters its response. Returns a failure that is still unseen."""
    pending = ticket.begin_request(request)
    billed = False
    try:
        with gateway.send("POST", request.url, request.body, headers) as response:
            billed = response.status_code == 200
            kind = response.headers.get("content-type", "")
            if billed and ("event-stream" in kind or (request.streamed and not kind)):
                failure = _stream(gateway, ticket, pending, response, client)
            else:
                failure = _whole(gateway, ticket, pending, response, client)
            # An error in place of the first event comes before any token.
            billed &= failure is None or pending.meter.usage is not None
            return failure
    except OSError as error:
        return _Failure(None, gateway.scrubber.text(root_cause(error)))
    finally:
        ticket.end_request(pending, billed=billed)


def _whole(
    gateway: Gateway,
    ticket: Ticket,
    pending: PendingRequest,
    response: Response,
    client: ReplyWriter,
) -> _Failure | None:
    body = gateway.scrubber.bytes(b"".join(_chunks(response, pending)))
    if response.status_code == 200:
        pending.meter.body(body)
    if not pending.meter.finished or pending.meter.error:
        return _Failure(response.status_code, body.decode(errors="replace"), response.headers)
    pending.response += body
    # Counted before the agent has it, or its next request could slip past a cap.
    ticket.end_request(pending, billed=True)
    client.whole(200, response.headers.get("content-type", "application/json"), body)
    return None


def _stream(
    gateway: Gateway,
    ticket: Ticket,
    pending: PendingRequest,
    response: Response,
    client: ReplyWriter,
) -> _Failure | None:
    """Passes a stream on as it comes. Once it has begun, a failure can no longer be retried."""
    meter, request = pending.meter, pending.request
    pending.streamed, begun = True, False
    held = b""
    cause = "the stream ended early"
    try:
        for lines in lines_of(_chunks(response, pending)):
            for line in map(gateway.scrubber.bytes, lines):
                event = meter.line(line)
                if not (request.usage_added and event.get("usage") and not event.get("choices")):
                    held += line
                    pending.response += line
            if meter.error and not begun:
                return _Failure(200, meter.error)
            # Clients act on the last event without waiting for the stream to close.
            if meter.usage_is_final and not meter.error:
                ticket.end_request(pending, billed=True)
            if meter.size and not begun:
                begun = True
                client.begin()
            if begun and held:
                client.chunk(held)
                held = b""
    except OSError as error:
        cause = gateway.scrubber.text(root_cause(error))
    if not begun:
        return _Failure(200, cause)
    ticket.end_request(pending, billed=True)
    if meter.error or not meter.finished:
        _note(gateway, ticket, request, _Failure(200, meter.error or cause))
    client.end(cut=not meter.finished and not meter.error)
    return None


def _note(gateway: Gateway, ticket: Ticket, request: Request, failure: _Failure) -> None:
    """Records a failure that the agent is about to see."""
    if request.free:
        return
    provider, fault = ticket.provider, failure.fault
    reason = failure.told(provider.name)
    # After a success, a bare 404 is about something else in the request.
    own_model = request.model == ticket.caller.model and (
        failure.status == 403 or not ticket.turns or names_no_model(failure.text)
    )
    if fault == "key" or (fault == "model" and own_model):
        keys = " or ".join(provider.key_variables) or f"providers.{provider.name}.api_key_env"
        fix = f"{keys} and its account" if fault == "key" else f"`models`, the base URL and {keys}"
        reason = f"{reason.rstrip('.')}. Check {fix}."
        ending: Ending = "account_refusal" if fault == "key" else "provider_refusal"
        gateway.note_refusal(ticket.caller, Stop(ending, reason))
        ticket.end(ending, reason)
    elif fault == "overflow":
        ticket.trouble = Stop("context_overflow", f"The agent overflowed its context. {reason}")
    elif fault == "passing":
        ticket.trouble = Stop("provider_fault", reason)
        ticket.broken_streams += 1
        if ticket.broken_streams > min(gateway.retries, _EARLY_RETRIES):
            ticket.end("provider_fault", reason)
    elif not ticket.turns:
        # The model never got to work, as when it doesn't take an option that the experiment sets.
        ticket.trouble = Stop("provider_refusal", reason)


def _chunks(response: Response, pending: PendingRequest) -> Iterator[bytes]:
    for chunk in chunks_of(response):
        pending.heard_at = time.monotonic()
        yield chunk
