"""One caller's use of the gateway: its placeholder key, its spending and its limits."""

import math
import secrets
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from ci_evals.gateway.budget import RunBudget
from ci_evals.gateway.metering import Meter
from ci_evals.gateway.prices import is_priced, list_cost
from ci_evals.gateway.routing import Request
from ci_evals.model.trial import Ending, Spend, spend_cost, total
from ci_evals.model.usage import Usage
from ci_evals.model.variant import Caller, Limits


class Stop(NamedTuple):
    """How an attempt ends, and the reason in words."""

    ending: Ending
    reason: str


_DRAIN_SECONDS = 60
_DRAIN_SILENCE = 10
_BYTES_PER_TOKEN = 4
_NO_LIMITS = Limits(timeout=math.inf)


@dataclass(eq=False)
class PendingRequest:
    """A request that the provider has, and so may bill."""

    request: Request
    meter: Meter
    heard_at: float = field(default_factory=time.monotonic)


class Ticket:
    """The gateway's account of one attempt, or of one grading by the judge."""

    def __init__(
        self,
        caller: Caller,
        budget: RunBudget,
        limits: Limits = _NO_LIMITS,
        *,
        one_turn: bool = False,
    ) -> None:
        self.caller = caller
        self.provider = caller.provider
        self.placeholder = f"ci-evals-placeholder-{secrets.token_hex(16)}"
        self.disabled_tools: Collection[str] = ()
        """The tools that are taken out of its requests."""
        self.requests = 0
        self.turns = 0
        self.retries = 0
        self.broken_streams = 0
        """How many streams in a row have broken off."""
        self.waited = 0.0
        """Seconds lost to the provider's faults, which the agent's timeout doesn't count."""
        self.stop: Stop | None = None
        """Why the agent must be stopped now."""
        self.trouble: Stop | None = None
        """How the attempt ends unless a later response succeeds."""
        self.closed = False
        self._budget, self._limits, self._one_turn = budget, limits, one_turn
        self._dollars = 0.0
        self._waited_until = 0.0
        self._spend: dict[str, Spend] = {}
        self._pending: set[PendingRequest] = set()
        self._changed = threading.Condition()

    def end(self, ending: Ending, reason: str) -> None:
        with self._changed:
            self.stop = self.stop or Stop(ending, reason)

    def refusal(self, request: Request) -> str | None:
        """Why this request may not go out, or None if it may. A limit also ends the attempt."""
        limits = self._limits
        if self.closed:
            return "This trial is over."
        if not request.free:
            if self._one_turn and self.turns:
                self.end("finished", "")
            if limits.max_turns is not None and self.turns >= limits.max_turns:
                self.end("max_turns", f"The agent used all of its {limits.max_turns} turns.")
            if limits.trial_usd is not None and self._dollars >= limits.trial_usd:
                self.end("trial_usd", f"The agent used all of its ${limits.trial_usd:g}.")
            if self._budget.used_up:
                self.end("run_usd", self._budget.complaint)
        if self.stop:
            return self.stop.reason or "This eval takes one turn."
        capped = limits.trial_usd is not None or self._budget.limit is not None
        if capped and not is_priced(self.caller, request.model):
            reason = (
                f"`{request.model}` has no known price, so no budget could hold. Add [pricing]."
            )
            self.trouble = Stop("provider_refusal", reason)
            return reason
        return None

    def credit(self, since: float) -> None:
        """Takes the time from `since` until now off the clock, once however many requests wait."""
        with self._changed:
            now = time.monotonic()
            self.waited += now - max(since, self._waited_until)
            self._waited_until = now

    def begin_request(self, request: Request) -> PendingRequest:
        pending = PendingRequest(request, Meter(request.wire))
        with self._changed:
            self._pending.add(pending)
        return pending

    def end_request(self, pending: PendingRequest, *, billed: bool) -> None:
        with self._changed:
            if pending not in self._pending:
                return
            if billed and not pending.request.free:
                self._record(pending)
            self._pending.remove(pending)
            self._changed.notify_all()

    def _record(self, pending: PendingRequest) -> None:
        """Adds a response's tokens and cost to the ticket and to the run's budget."""
        meter, model = pending.meter, pending.request.model
        complete = meter.finished and meter.usage is not None
        spend = self._priced(model, meter.usage or Usage(), meter, complete)
        # What the provider didn't report still counts against the caps, as an estimate.
        guess = meter.usage or Usage(input=len(pending.request.body) // _BYTES_PER_TOKEN)
        guess += Usage(output=meter.size // _BYTES_PER_TOKEN)
        charged = spend if complete else self._priced(model, guess, meter, complete)
        dollars = spend_cost(charged, self.caller.model, self.caller.pricing) or 0.0
        self._dollars += dollars
        self._budget.charge(dollars)
        before = self._spend.get(model)
        self._spend[model] = _sum(before, spend) if before else spend
        if meter.finished and not meter.error:
            self.turns += 1
            self.broken_streams = 0
            self.trouble = None

    def _priced(self, model: str, usage: Usage, meter: Meter, complete: bool) -> Spend:
        cost = list_cost(self.provider, model, usage, meter.hour_long_writes)
        return Spend(model=model, requests=1, usage=usage, list_cost_usd=cost, complete=complete)

    def silence(self) -> float:
        """For how long the provider has left a request without a word."""
        with self._changed:
            return max((time.monotonic() - each.heard_at for each in self._pending), default=0.0)

    def close(self, stop: threading.Event) -> tuple[Spend, ...]:
        """Refuses further requests, and returns what was spent on each model.

        Responses that a killed agent left behind are billed, so they are read to their end.
        """
        deadline = time.monotonic() + _DRAIN_SECONDS
        with self._changed:
            self.closed = True
            while not stop.is_set() and time.monotonic() < deadline:
                if all(time.monotonic() - f.heard_at > _DRAIN_SILENCE for f in self._pending):
                    break
                self._changed.wait(0.1)
            for pending in list(self._pending):
                self.end_request(pending, billed=True)
            return tuple(self._spend.values())


def _sum(one: Spend, other: Spend) -> Spend:
    return Spend(
        model=one.model,
        requests=one.requests + other.requests,
        usage=one.usage + other.usage,
        list_cost_usd=total([one.list_cost_usd, other.list_cost_usd]),
        complete=one.complete and other.complete,
    )
