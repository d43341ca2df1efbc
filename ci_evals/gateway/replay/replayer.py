"""One slot's memoised model: it answers from recordings for as long as they fit."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ci_evals.gateway.apis import APIS
from ci_evals.gateway.replay.comparer import DIFFERENT, Comparer
from ci_evals.gateway.replay.events import joined, within_calls
from ci_evals.gateway.replay.forks import describe_fork
from ci_evals.gateway.replay.recording import Conversation, Exchange, common_length
from ci_evals.gateway.routing import Request
from ci_evals.model.digest import digest
from ci_evals.model.trial import Fork
from ci_evals.model.variant import Wire


class Replayer:
    """Records one attempt's exchanges, and finds the recorded ones that answer its requests.

    Requests are matched by what they hold, not by their order, so subagents and side calls each
    follow, and leave, the recordings on their own. Each recorded response is used at most once.
    """

    def __init__(self, recordings: Mapping[str, Sequence[Exchange]], comparer: Comparer) -> None:
        """`recordings` are by the id of their attempt, the preferred first."""
        self.exchanges: list[Exchange] = []
        """The attempt's own recording."""
        self.fork: Fork | None = None
        self.rejected = False
        """Whether the provider refused to continue a replayed conversation."""
        self._recordings, self._comparer = recordings, comparer
        self._unused: dict[str, Exchange] = {}
        for each in (exchange for recording in recordings.values() for exchange in recording):
            self._unused.setdefault(each.id, each)
        self._served: list[Exchange] = []
        self._lock = threading.RLock()

    def take(self, request: Request) -> Exchange | None:
        """The recorded exchange that answers a request, or None if it must go to the provider."""
        if not self._recordings:
            return None
        with self._lock:
            asked = self._as_recorded(request)
            candidates = [each for each in self._unused.values() if _is_of_kind(each.asked, asked)]
            for each in candidates:
                if self._same(each.asked, asked):
                    return self._unused.pop(each.id)
            if not request.free and not self.fork:
                self.fork = self._fork(candidates, asked)
            return None

    def serve(self, exchange: Exchange) -> bytes:
        """Adds an exchange that was taken to the recording, and returns the response to send."""
        with self._lock:
            self.exchanges.append(exchange)
            self._served.append(exchange)
        response = self.for_agent(exchange.asked.wire, exchange.response, exchange.streamed)
        return response.rstrip(b"\r\n") + b"\n\n" if exchange.streamed else response

    def record(self, exchange: Exchange) -> None:
        """Adds a live exchange. To save memory, it shares the messages that it repeats."""
        with self._lock:
            asked = exchange.asked
            if self.exchanges:
                earlier = self.exchanges[-1].asked
                shared = common_length(earlier.messages, asked.messages)
                settings = {
                    name: earlier.settings[name]
                    if earlier.settings.get(name, DIFFERENT) == value
                    else value
                    for name, value in asked.settings.items()
                }
                messages = [*earlier.messages[:shared], *asked.messages[shared:]]
                asked = replace(asked, settings=settings, messages=messages)
            self.exchanges.append(replace(exchange, asked=asked))

    def for_provider(self, request: Request) -> tuple[Request, bool]:
        """The request with the recorded history in it, and whether it has any.

        A provider may bind a model's thinking to all that came before it, so today's date, or a
        new time in a listing, must not replace the one that the model saw.
        """
        with self._lock:
            if not self._served:
                return request, False
            asked = self._as_recorded(request)
            earlier = (each.asked for each in self.exchanges if _is_of_kind(each.asked, asked))
            starts = ((self._matched_start(each, asked), each) for each in earlier)
            start, nearest = max(starts, key=lambda each: len(each[0]), default=([], asked))
            if not start:
                return request, False
            fields = dict(request.fields)
            for name in asked.settings.keys() & nearest.settings.keys():
                value = self._comparer.reconcile(nearest.settings[name], asked.settings[name])
                fields[name] = fields[name] if value is DIFFERENT else value
            fields[APIS[request.wire].history] = [*start, *asked.messages[len(start) :]]
        return replace(request, fields=fields, body=json.dumps(fields).encode()), True

    @property
    def translates(self) -> bool:
        """Whether some id that the model knows stands for another in this sandbox."""
        return any(old != new for old, new in self._comparer.aliases.items())

    def for_agent(self, wire: Wire, response: bytes, streamed: bool) -> bytes:
        """A response whose tool calls use this sandbox's ids in place of the recorded ones."""
        if not self.translates:
            return response
        if streamed:
            return joined(wire, response, self._comparer.as_live)
        return json.dumps(within_calls(json.loads(response), self._comparer.as_live)).encode()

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
        asked = Conversation.of(request)
        if not self.translates:
            return asked
        restore = self._comparer.as_recorded
        return replace(asked, messages=[within_calls(each, restore) for each in asked.messages])

    def _same(self, recorded: Conversation, asked: Conversation) -> bool:
        if len(recorded.messages) != len(asked.messages):
            return False
        # The newest message is the likeliest to differ.
        pairs: list[tuple[Any, Any]] = list(zip(recorded.messages, asked.messages, strict=True))
        pairs = [*reversed(pairs), (recorded.settings, asked.settings)]
        aliases = dict(self._comparer.aliases)
        if all(self._comparer.reconcile(*pair) is not DIFFERENT for pair in pairs):
            return True
        self._comparer.forget_since(aliases)
        return False

    def _matched_start(self, recorded: Conversation, asked: Conversation) -> list[Any]:
        """The first messages of `asked` that match, with the recorded text in them."""
        start = []
        for pair in zip(recorded.messages, asked.messages, strict=False):
            if (message := self._comparer.reconcile(*pair)) is DIFFERENT:
                break
            start.append(message)
        return start

    def _fork(self, candidates: list[Exchange], asked: Conversation) -> Fork | None:
        """How a request differs from the nearest recorded one, or None if the recordings end."""
        aliases = dict(self._comparer.aliases)
        alike = {each: len(self._matched_start(each.asked, asked)) for each in candidates}
        # The part of the conversation that has had its responses.
        answered = max(
            (
                len(each.asked.messages)
                for each in self.exchanges
                if self._begins(each.asked, asked)
            ),
            default=-1,
        )
        near = [each for each in candidates if each.spend and alike[each] > answered]
        fork = None
        if near:
            size = len(asked.messages)
            best = max(near, key=lambda each: (alike[each], -abs(len(each.asked.messages) - size)))
            fork = describe_fork(self.turns, best.asked, asked, alike[best], self._comparer)
        self._comparer.forget_since(aliases)
        return fork

    def _begins(self, earlier: Conversation, asked: Conversation) -> bool:
        return len(self._matched_start(earlier, asked)) == len(earlier.messages)


def _is_of_kind(recorded: Conversation, asked: Conversation) -> bool:
    same_model = recorded.settings.get("model") == asked.settings.get("model")
    return same_model and (recorded.wire, recorded.endpoint) == (asked.wire, asked.endpoint)
