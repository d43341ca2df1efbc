"""One caller's use of the gateway: its placeholder key, its spending and its limits."""

import math
import secrets
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from ci_evals.gateway.budget import Reservation, RunBudget
from ci_evals.gateway.main_conversation import MainConversation
from ci_evals.gateway.metering import Meter
from ci_evals.gateway.prices import BilledUsage, is_priced, list_cost
from ci_evals.gateway.replay.recording import Conversation, Exchange
from ci_evals.gateway.replay.replayer import Replayer
from ci_evals.gateway.routing import Request
from ci_evals.model.trial import Ending, Spend, now, spend_cost, total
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
    began: float
    """When it was sent, in seconds on the attempt's clock."""
    sent_at: float = field(default_factory=time.monotonic)
    heard_at: float = field(default_factory=time.monotonic)
    response: bytearray = field(default_factory=bytearray)
    """What the agent has been sent of the response."""
    streamed: bool = False


class Ticket:
    """The gateway's account of one attempt, or of one grading by the judge."""

    def __init__(
        self,
        caller: Caller,
        budget: RunBudget,
        limits: Limits = _NO_LIMITS,
        *,
        one_turn: bool = False,
        disabled_tools: Collection[str] = (),
        reservation: Reservation | None = None,
        live: bool = True,
        has_dialogue: bool = False,
        keeps_to_one_model: bool = True,
    ) -> None:
        self.caller = caller
        self.provider = caller.provider
        self.placeholder = f"ci-evals-placeholder-{secrets.token_hex(16)}"
        self.disabled_tools = disabled_tools
        """The tools that are taken out of its requests."""
        self.reservation = reservation
        """Set for an attempt, which the budget must admit before it goes live."""
        self.live = live
        """False if it may only replay."""
        self.has_dialogue = has_dialogue
        """Whether its requests are those of a `Dialogue`, and not of some program."""
        self.keeps_to_one_model = keeps_to_one_model
        """False for a user's own program, whose first conversation may be a helper's."""
        self.replayer: Replayer | None = None
        """Set if its exchanges are recorded."""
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
        self.side_trouble: Stop | None = None
        """The same for a side call, which matters only if the agent then gives up."""
        self.main = MainConversation(caller.model)
        self.closed = False
        self._budget, self._limits, self._one_turn = budget, limits, one_turn
        self._dollars = 0.0
        self._waited_until = 0.0
        self._pauses: list[float] = []
        self._started = time.monotonic()
        self._spend: list[Spend] = []
        self._paid: list[Spend] = []
        self._pending: set[PendingRequest] = set()
        self._changed = threading.Condition()

    def end(self, ending: Ending, reason: str) -> None:
        with self._changed:
            self.stop = self.stop or Stop(ending, reason)

    @property
    def paid(self) -> tuple[Spend, ...]:
        """What went to the provider, for each model."""
        return _by_model(self._paid)

    def start_clock(self) -> None:
        self._started = time.monotonic()

    def elapsed(self) -> float:
        """The agent's own time: without waits for faults, and with replayed responses' latency."""
        replayed = self.replayer.seconds() if self.replayer else 0.0
        # The clock stands still from the start of the earliest pause that has not ended.
        now = max(min(self._pauses.copy(), default=time.monotonic()), self._waited_until)
        return max(0.0, now - self._started - self.waited) + replayed

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps the block's time, which is ours and not the agent's, off the clock."""
        self._pauses.append(since := time.monotonic())
        try:
            yield
        finally:
            self.credit(since)
            self._pauses.remove(since)

    def reject_replay(self, reason: str) -> None:
        """Ends an attempt whose provider would not go on from the replayed turns as they were."""
        assert self.replayer
        self.replayer.rejected = True
        self.end("provider_fault", reason)

    def limit_reached(self, request: Request) -> str | None:
        """Why the attempt gets no answer at all to this request, or None. A limit also ends it."""
        limits = self._limits
        if self.closed:
            return "This trial is over."
        if (
            self.main.includes(request)
            and self.keeps_to_one_model
            and not self.main.is_its_model(request.model)
        ):
            self.end("wrong_model", self.main.wrong_model_reason(request.model))
        if not request.free:
            if self._one_turn and self.turns:
                self.end("finished", "")
            if limits.max_turns is not None and self.turns >= limits.max_turns:
                self.end("max_turns", f"The agent used all of its {limits.max_turns} turns.")
            if limits.trial_usd is not None and self._dollars >= limits.trial_usd:
                self.end("trial_usd", f"The agent used all of its ${limits.trial_usd:g}.")
        return (self.stop.reason or "This eval takes one turn.") if self.stop else None

    def refusal(self, request: Request) -> str | None:
        """Why this request may not go to the provider, or None if it may."""
        if reason := self.limit_reached(request):
            return reason
        if not self.live:
            self.end("needs_model", "It needs its model, and this run may only replay.")
        elif not request.free and not self._may_spend():
            self.end("run_usd", self._budget.stop_reason)
        if self.stop:
            return self.stop.reason
        capped = self._limits.trial_usd is not None or self._budget.limit is not None
        if capped and not is_priced(self.caller, request.model):
            reason = (
                f"`{request.model}` has no known price, so no budget could hold. "
                "Add it to [prices]."
            )
            self.trouble = Stop("provider_refusal", reason)
            if self.main.is_its_model(request.model):
                self.end(*self.trouble)
            return reason
        return None

    def count_replayed(self, request: Request, exchange: Exchange) -> str | None:
        """Counts a recorded response as the attempt's, or says why it would have come too late."""
        assert self.replayer
        with self._changed:
            self.requests += 1
            added = self.replayer.seconds(also=exchange) - self.replayer.seconds()
            if self.elapsed() + added > self._limits.timeout:
                self.end("timeout", f"The agent took over {self._limits.timeout:g} s.")
                return "The agent is out of time."
            if exchange.spend:
                self._add(exchange.spend, self._dollars_of(exchange.spend))
                self._count_turn(request)
            return None

    def _may_spend(self) -> bool:
        admitted = self.reservation is None or self._budget.admit(self.reservation)
        return admitted and not self._budget.used_up

    def credit(self, since: float) -> None:
        """Takes the time from `since` until now off the clock, once however many requests wait."""
        with self._changed:
            until = time.monotonic()
            self.waited += until - max(since, self._waited_until)
            self._waited_until = until

    def begin_request(self, request: Request) -> PendingRequest:
        pending = PendingRequest(request, Meter(request.wire), self.elapsed())
        with self._changed:
            self._pending.add(pending)
        return pending

    def end_request(self, pending: PendingRequest, *, billed: bool) -> None:
        with self._changed:
            if pending not in self._pending:
                return
            request, meter = pending.request, pending.meter
            spend = self._pay_for(pending) if billed and not request.free else None
            if meter.fallback and self.main.includes(request):
                self.end("wrong_model", self.main.wrong_model_reason(meter.fallback))
            elif meter.dropped_reasoning and request.continues:
                cause = meter.dropped_reasoning
                self.reject_replay(f"The provider dropped the replayed reasoning ({cause}).")
            elif billed and meter.succeeded:
                if spend:
                    self._count_turn(request)
                if self.replayer:
                    self.replayer.record(_exchange_of(pending, spend))
            self._pending.remove(pending)
            self._changed.notify_all()

    def _pay_for(self, pending: PendingRequest) -> Spend:
        """Adds a live response's tokens and cost to the ticket and to the run's budget."""
        meter, model = pending.meter, pending.request.model
        ended = meter.finished or bool(meter.error and not meter.has_content)
        complete = ended and meter.usage is not None
        costs = [
            list_cost(self.provider, model, each, meter.service) for each in meter.usage_by_model
        ]
        cost = total(costs) if meter.stated_cost is None else meter.stated_cost
        usage = meter.usage or Usage()
        spend = charged = Spend(
            model=model, requests=1, usage=usage, list_cost_usd=cost, complete=complete
        )
        if not complete:
            # What the provider didn't report still counts against the caps, as an estimate.
            guess = meter.usage or Usage(input=len(pending.request.body) // _BYTES_PER_TOKEN)
            guess += Usage(output=meter.size // _BYTES_PER_TOKEN)
            cost = list_cost(self.provider, model, BilledUsage(guess))
            charged = spend.model_copy(update={"usage": guess, "list_cost_usd": cost})
        dollars = self._dollars_of(charged)
        self._budget.charge(dollars)
        self._paid.append(spend)
        if complete and (warm := self._with_warm_cache(spend, pending)):
            spend, dollars = warm, self._dollars_of(warm)
        self._add(spend, dollars)
        return spend

    def _with_warm_cache(self, spend: Spend, pending: PendingRequest) -> Spend | None:
        """What a response would have cost had the turns before it been live, if that is less.

        Filling the provider's cache again after a replay is our doing, and not the agent's.
        """
        cold = spend.usage
        missed = min(pending.request.cached, cold.all_input) - cold.cache_read
        if missed <= 0:
            return None
        rewritten = min(missed, cold.cache_write)
        warm = Usage(
            input=cold.input - (missed - rewritten),
            cache_read=cold.cache_read + missed,
            cache_write=cold.cache_write - rewritten,
            output=cold.output,
        )
        was, now = (list_cost(self.provider, spend.model, BilledUsage(e)) for e in (cold, warm))
        # As a ratio, which keeps a price tier, or a cost that the provider stated itself.
        cost = spend.list_cost_usd and spend.list_cost_usd * (now / was if was and now else 1)
        return spend.model_copy(update={"usage": warm, "list_cost_usd": cost})

    def _add(self, spend: Spend, dollars: float) -> None:
        self._spend.append(spend)
        self._dollars += dollars
        if self.reservation:
            self.reservation.used = self._dollars

    def _count_turn(self, request: Request) -> None:
        self.turns += 1
        self.broken_streams, self.side_trouble = 0, None
        if not self.main.is_side_call(request):
            self.trouble = None

    def note_trouble(self, request: Request, ending: Ending, reason: str) -> None:
        if self.main.is_side_call(request):
            self.side_trouble = Stop(ending, reason)
        else:
            self.trouble = Stop(ending, reason)

    def reason_for(self, problem: Exception) -> str:
        """Why a request failed: what the gateway saw, or else what `problem` says."""
        seen = self.stop or self.trouble
        return seen.reason if seen else str(problem)

    def wrong_model_stop(self) -> Stop | None:
        """A stop, if only other models answered."""
        models = [each.model for each in self._spend]
        if self.turns and not any(map(self.main.is_its_model, models)):
            return Stop("wrong_model", self.main.wrong_model_reason(models[-1]))
        return None

    def _dollars_of(self, spend: Spend) -> float:
        return spend_cost(spend, self.caller.model, self.caller.pricing) or 0.0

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
            return _by_model(self._spend)


def _exchange_of(pending: PendingRequest, spend: Spend | None) -> Exchange:
    asked, seconds = Conversation.of(pending.request), time.monotonic() - pending.sent_at
    response = bytes(pending.response)
    return Exchange(asked, response, pending.streamed, spend, pending.began, seconds, now())


def _by_model(spends: list[Spend]) -> tuple[Spend, ...]:
    sums: dict[str, Spend] = {}
    for each in spends:
        sums[each.model] = _sum(sums[each.model], each) if each.model in sums else each
    return tuple(sums.values())


def _sum(one: Spend, other: Spend) -> Spend:
    return Spend(
        model=one.model,
        requests=one.requests + other.requests,
        usage=one.usage + other.usage,
        list_cost_usd=total([one.list_cost_usd, other.list_cost_usd]),
        complete=one.complete and other.complete,
    )
