"""One attempt's memoised model: it answers from recordings for as long as they fit."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ci_evals.gateway.replay.aliases import Aliases
from ci_evals.gateway.replay.comparer import Comparer, Comparison
from ci_evals.gateway.replay.continuation import History, continued
from ci_evals.gateway.replay.control import Control, control_of
from ci_evals.gateway.replay.events import rewritten, within_calls
from ci_evals.gateway.replay.forks import describe_fork, shows_file_text
from ci_evals.gateway.replay.recording import Conversation, Exchange, common_length
from ci_evals.gateway.replay.structure import (
    Leaf,
    message_leaves,
    setting_leaves,
    shared_start,
)
from ci_evals.gateway.replay.values import Kind, Value, agrees_by_chance
from ci_evals.gateway.routing import Request
from ci_evals.model.digest import digest
from ci_evals.model.trial import Fork
from ci_evals.model.variant import Wire

RunControl = Callable[[Exchange, bool], Control | None]
"""Runs a control of the recording that holds an exchange, if it can. True stops it there."""

# Only short durations get more than one, and they need few on average.
_MOST_CONTROLS = 8


class _Near(NamedTuple):
    """A recorded exchange whose request differs from a live one in nothing but values."""

    exchange: Exchange
    found: list[Comparison]
    aliases: Aliases
    """What the aliases would be if those were forgiven."""


class Replayer:
    """Records one attempt's exchanges, and finds the recorded ones that answer its requests.

    Requests are matched by what they hold, not by their order, so subagents and side calls each
    follow, and leave, the recordings on their own. Each recorded response is used at most once.
    """

    def __init__(
        self,
        recordings: Mapping[str, Sequence[Exchange]],
        comparer: Comparer,
        run_control: RunControl = lambda *_: None,
    ) -> None:
        """`recordings` are by the id of their attempt, the preferred first."""
        self.exchanges: list[Exchange] = []
        """The attempt's own recording."""
        self.comparer = comparer
        self.fork: Fork | None = None
        self.rejected = False
        """Whether the provider refused to continue a replayed conversation."""
        self.controls_run = 0
        self.had_whole_control = self.awaits_control = False
        self._recordings, self._run_control = recordings, run_control
        self._unused: dict[str, Exchange] = {}
        for each in (exchange for recording in recordings.values() for exchange in recording):
            self._unused.setdefault(each.id, each)
        self.first_request = next((each.asked for each in self._unused.values()), None)
        self._unserved = dict(self._unused)
        self._served: list[Exchange] = []
        self._unstable: set[str] = set()
        self._misused: set[Kind] = set()
        self._lock = threading.RLock()

    def take(self, request: Request, is_gone: Callable[[], bool] = bool) -> Exchange | None:
        """The recorded exchange that answers a request, or None if it must go to the provider.

        It may wait for a control. If the agent `is_gone` by then, nothing is taken.
        """
        if not self._recordings:
            return None
        with self._lock:
            asked, comparer = self._as_recorded(request), self.comparer
            candidates = [each for each in self._unused.values() if each.asked.is_like(asked)]
            near = filter(None, (self._if_near(each, asked) for each in candidates))
            # A recording that needs no new control comes first.
            for each in sorted(near, key=lambda each: bool(comparer.doubts(each.found))):
                doubts = comparer.doubts(each.found) if request.free else self._doubts_left(each)
                if is_gone():
                    return None
                if not doubts:
                    comparer.accept(each.found, each.aliases)
                    return self._unused.pop(each.exchange.id)
            if not request.free and not self.fork:
                self.fork = self._fork(candidates, asked)
            return None

    def serve(self, exchange: Exchange) -> bytes:
        """Adds an exchange that was taken to the recording, and returns the response to send."""
        with self._lock:
            self.exchanges.append(exchange)
            self._served.append(exchange)
            del self._unserved[exchange.id]
            response = self.for_agent(exchange.asked.wire, exchange.response, exchange.streamed)
        return response.rstrip(b"\r\n") + b"\n\n" if exchange.streamed else response

    def record(self, exchange: Exchange) -> None:
        """Adds a live exchange. To save memory, it shares the messages that it repeats."""
        asked = exchange.asked
        if self.exchanges:
            earlier = self.exchanges[-1].asked
            shared = common_length(earlier.messages, asked.messages)
            same = {k: e for k, e in earlier.settings.items() if asked.settings.get(k) == e and e}
            messages = [*earlier.messages[:shared], *asked.messages[shared:]]
            asked = replace(asked, settings=asked.settings | same, messages=messages)
        self.exchanges.append(replace(exchange, asked=asked))

    def for_provider(self, request: Request) -> Request:
        """The request as the model must see it: with the recorded history and values in it."""
        with self._lock:
            if not self._served:
                return request
            history = History(self.exchanges, self._served, self._unused.values())
            return continued(request, self._as_recorded(request), history, self.comparer)

    def for_agent(self, wire: Wire, response: bytes, streamed: bool) -> bytes:
        """A response with the sandbox's values in place of the recorded ones.

        Raises `AmbiguousUse`, but never for a recorded response.
        """
        aliases = self.comparer.aliases
        return rewritten(wire, response, streamed, aliases.to_live) if aliases else response

    def findings(self, *, confirmed: bool) -> Control:
        """What this attempt showed, if it is a control."""
        own = Control(
            unstable=frozenset(self._unstable),
            reproduced=frozenset(e.id for e in self._served),
            misused=frozenset(self._misused),
        )
        return control_of(self.comparer.forgiven, confirmed=confirmed).merged(own)

    @property
    def turns(self) -> int:
        return sum(each.spend is not None for each in self._served)

    @property
    def conversation(self) -> str | None:
        """A digest of which responses the attempt was given, or None if it was given none."""
        ids = sorted(each.id for each in self.exchanges if each.spend)
        return digest(ids) if ids else None

    def seconds(self, also: Exchange | None = None) -> float:
        """How long the replayed responses took when they were live, counting overlaps once."""
        served = [*self._served, also] if also else list(self._served)
        total = end = 0.0
        for each in sorted(served, key=lambda each: each.began):
            total += max(0.0, each.began + each.seconds - max(each.began, end))
            end = max(end, each.began + each.seconds)
        return total

    def followed(self, attempt: str) -> bool:
        """True unless this attempt forked before that attempt's recording ended."""
        if attempt not in self._recordings:
            return False
        unused = (each for each in self._recordings[attempt] if each.id in self._unused)
        return self.fork is None or not any(each.spend for each in unused)

    def _as_recorded(self, request: Request) -> Conversation:
        """The request's conversation, with its tool calls as the model made them."""
        asked, aliases = Conversation.of(request), self.comparer.aliases
        if not aliases:
            return asked
        return replace(asked, messages=within_calls(asked.messages, aliases.to_recorded))

    def _compare(self, exchange: Exchange, asked: Conversation) -> Iterator[Comparison]:
        leaves = chain(message_leaves(exchange.asked, asked), setting_leaves(exchange.asked, asked))
        return map(self.comparer.compare, leaves)

    def _if_near(self, exchange: Exchange, asked: Conversation) -> _Near | None:
        """None also if the model goes on to use one of the values in a way that can't be followed.

        That is known from the rest of the recordings, so the trial can go live before it matters.
        """
        if len(exchange.asked.messages) != len(asked.messages):
            return None
        found = []
        for each in self._compare(exchange, asked):
            if not all(change.values for change in each.changes):
                return None
            found.append(each)
        aliases = self.comparer.aliases_with(found, asked)
        if aliases is None:
            return None
        ahead = [each.output for each in self._unserved.values()]
        if aliases is self.comparer.aliases or aliases.can_translate(ahead):
            return _Near(exchange, found, aliases)
        # A time or a duration that comes up again is mostly a coincidence, and no way of working.
        for kind in ("id", "number"):
            own = Aliases().plus(
                (v for e in found for v in e.values.values() if v.kind == kind), ""
            )
            if own and not own.can_translate(ahead):
                self._misused.add(kind)
        return None

    def _doubts_left(self, near: _Near) -> list[Value]:
        """The values that are unexplained once the controls that could explain them have run."""
        comparer = self.comparer
        while doubts := comparer.doubts(near.found):
            most = _MOST_CONTROLS if all(map(agrees_by_chance, doubts)) else 1
            is_of_use = all(comparer.control.trusts(each.kind) for each in doubts)
            if not is_of_use or self.controls_run >= most:
                break
            if not self._add_control(near.exchange, stop_there=self.had_whole_control):
                break
        return doubts

    def _add_control(self, exchange: Exchange, *, stop_there: bool) -> bool:
        """Runs one more control, and says whether it could."""
        self.awaits_control = True
        try:
            found = self._run_control(exchange, stop_there)
        finally:
            self.awaits_control = False
        if found:
            self.controls_run += 1
            self.had_whole_control |= not stop_there
            self.comparer.control = self.comparer.control.merged(found)
        return bool(found)

    def _fork(self, candidates: list[Exchange], asked: Conversation) -> Fork | None:
        """How a request differs from the nearest recorded one, or None if the recordings end."""
        comparer = self.comparer

        def is_forgivable(leaf: Leaf) -> bool:
            return all(map(comparer.is_explained, comparer.compare(leaf).changes))

        alike = {each: shared_start(each.asked, asked, is_forgivable) for each in candidates}
        # The part of the conversation that has had its responses.
        sizes = (
            (len(e.asked.messages), shared_start(e.asked, asked, comparer.is_same))
            for e in self.exchanges
        )
        answered = max((size for size, matched in sizes if size == matched), default=-1)
        near = [each for each in candidates if each.spend and alike[each] > answered]
        if not near:
            return None
        size = len(asked.messages)
        best = max(near, key=lambda each: (alike[each], -abs(len(each.asked.messages) - size)))
        found = [e for e in self._compare(best, asked) if e.changes or e.masked.values]
        self._unstable |= {best.id, *(line for e in found for c in e.changes for line in c.lines)}
        if not found:
            return None
        fork = describe_fork(self.turns, best.id, asked, found, comparer)
        changes = (c for each in found for c in each.changes if not comparer.is_explained(c))
        # The stored control ran on another machine, which may be all that differs.
        may_be_machine = fork.noticed and fork.step and not self.controls_run
        if may_be_machine and not shows_file_text(changes, comparer):
            self._add_control(best, stop_there=True)
            return describe_fork(self.turns, best.id, asked, found, comparer)
        return fork
