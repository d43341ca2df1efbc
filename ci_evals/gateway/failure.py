"""A request that failed, and what that means for its attempt."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ci_evals.gateway.faults import (
    Fault,
    classify,
    embedded_status,
    error_message,
    is_unknown_model,
)
from ci_evals.gateway.gateway import Gateway
from ci_evals.gateway.routing import Request
from ci_evals.gateway.ticket import Stop, Ticket

# Few, since until a response has been paid for, a whole new trial costs no more than a retry.
EARLY_RETRIES = 3


@dataclass(frozen=True)
class Failure:
    """How a request failed. A status of 200 stands for an error inside the response."""

    status: int | None
    text: str
    headers: Mapping[str, str] = field(default_factory=dict)
    stream: bytes = b""
    """The stream that held the error, of which the agent has seen nothing yet."""

    @property
    def fault(self) -> Fault:
        return "transient" if self.status is None else classify(self.status, self.text)

    @property
    def is_rate_limit(self) -> bool:
        return (embedded_status(self.text) if self.status == 200 else self.status) == 429

    def describe(self, provider: str) -> str:
        if self.status is None:
            return f"The connection to `{provider}` failed: {error_message(self.text)}"
        how = "broke off its response" if self.status == 200 else f"answered {self.status}"
        return f"`{provider}` {how}: {error_message(self.text)}"


def note_failure(gateway: Gateway, ticket: Ticket, request: Request, failure: Failure) -> None:
    """Notes a failure that the agent is about to see, and ends the attempt if it is fatal."""
    fault, reason = failure.fault, failure.describe(ticket.provider.name)
    # A malformed tool call is the model's own fault, and the agent may recover from it.
    if request.free or fault == "malformed":
        return
    if fault == "key" or (fault == "model" and _is_model_refused(ticket, request, failure)):
        _refuse_caller(gateway, ticket, fault, reason)
    elif fault == "overflow":
        ticket.note_trouble(
            request, "context_overflow", f"The agent overflowed its context. {reason}"
        )
    elif fault == "block":
        note_safety_block(ticket, request, error_message(failure.text))
    elif fault == "transient":
        ticket.note_trouble(request, "provider_fault", reason)
        ticket.broken_streams += 1
        if ticket.broken_streams > min(gateway.retries, EARLY_RETRIES):
            ticket.end("provider_fault", reason)
    else:
        ticket.note_trouble(request, "provider_refusal", reason)


def note_safety_block(ticket: Ticket, request: Request, why: str) -> None:
    """Notes that a safety filter stopped a response."""
    reason = f"A safety filter of `{ticket.provider.name}` stopped the model: {why}"
    ticket.note_trouble(request, "safety_block", reason)


def _is_model_refused(ticket: Ticket, request: Request, failure: Failure) -> bool:
    """Whether the provider refuses the attempt's own model, and not just this request."""
    if not ticket.main.is_its_model(request.model):
        return False
    if failure.status == 403 or is_unknown_model(failure.text):
        return True
    # After a success, a bare 404 is about something else in the request. Before one, it may be
    # from a server that lacks the Responses API, and a `Dialogue` then falls back to chat.
    return not ticket.turns and not (request.wire == "responses" and ticket.has_dialogue)


def _refuse_caller(gateway: Gateway, ticket: Ticket, fault: Fault, reason: str) -> None:
    """Ends the attempt, and keeps its caller from sending more requests in this run."""
    caller, provider = ticket.caller, ticket.provider
    keys = " or ".join(provider.key_variables) or f"providers.{provider.name}.api_key_env"
    stop = Stop("account_refusal", f"{reason.rstrip('.')}. Check {keys} and its account.")
    if fault == "model":
        fix = f"Check `{caller.model_key}`, the base URL and {keys}. {caller.if_gone}"
        stop = Stop("provider_refusal", f"{reason.rstrip('.')}. {fix}".strip())
    gateway.note_refusal(caller, stop)
    ticket.end(*stop)
