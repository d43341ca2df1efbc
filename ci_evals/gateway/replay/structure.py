"""Finding where two requests differ, apart from the keys that no model reads."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ci_evals.gateway.apis import APIS
from ci_evals.gateway.replay.events import is_thinking
from ci_evals.gateway.replay.recording import Conversation

Path = tuple[str, ...]
"""The keys that lead to a value. A message's starts with `messages`, in every API."""

_BLOCKS = (("messages", "content"), ("messages", "content", "content"))
# Where a cache marker can stand. It moves to the newest message with each request.
_CACHE_PLACES = ((), ("tools",), ("system",), ("messages",), ("messages", "tool_calls"), *_BLOCKS)


class Leaf(NamedTuple):
    """The smallest values in which two requests differ at some place."""

    message: int
    """The number of the message that holds it, or -1 for the settings."""
    old: Any
    new: Any
    holders: tuple[dict[str, Any], ...] = ()
    """The objects around the new value, the outermost first."""

    @property
    def is_text(self) -> bool:
        return isinstance(self.old, str) and isinstance(self.new, str)


def message_leaves(recorded: Conversation, live: Conversation) -> Iterator[Leaf]:
    """The differences between the messages, in order."""
    ids, shared = APIS[live.wire].id_places, min(len(recorded.messages), len(live.messages))
    for at in range(shared):
        yield from _leaves(Leaf(at, recorded.messages[at], live.messages[at]), ("messages",), ids)
    if len(recorded.messages) != len(live.messages):
        yield Leaf(shared, recorded.messages[shared:], live.messages[shared:])


def setting_leaves(recorded: Conversation, live: Conversation) -> Iterator[Leaf]:
    return _leaves(Leaf(-1, recorded.settings, live.settings), (), ())


def shared_start(
    recorded: Conversation, live: Conversation, is_same: Callable[[Leaf], bool]
) -> int:
    """How many of their first messages two requests have in common."""
    others = (leaf for leaf in message_leaves(recorded, live) if not is_same(leaf))
    return next((leaf.message for leaf in others), len(live.messages))


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """A JSON value with `change` applied to every string in it, apart from reasoning."""
    if isinstance(value, list):
        return [map_text(each, change) for each in value]
    if isinstance(value, dict) and not is_thinking(value):
        return {
            k: e if k.startswith("reasoning") else map_text(e, change) for k, e in value.items()
        }
    return change(value) if isinstance(value, str) else value


def _leaves(at: Leaf, path: Path, id_places: tuple[Path, ...]) -> Iterator[Leaf]:
    old, new = at.old, at.new
    if old == new and type(old) is type(new):
        return
    if path in _BLOCKS and isinstance(old, str) != isinstance(new, str):
        # A message's text alone means the same as one block of it, which can carry a marker.
        old, new = ([{"type": "text", "text": e}] if isinstance(e, str) else e for e in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        unread = ["cache_control"] * (path in _CACHE_PLACES) + ["id"] * (path in id_places)
        # Only text explains a difference, so flags such as `is_error` come last.
        for key in sorted(old | new, key=lambda each: (isinstance(new.get(each), bool), each)):
            inner = Leaf(at.message, old.get(key), new.get(key), (*at.holders, new))
            if key not in unread:
                yield from _leaves(inner, (*path, key), id_places)
    elif isinstance(old, list) and isinstance(new, list):
        for was, now in zip(old, new, strict=False):
            # A block is an item of its list, and not a list of one block itself.
            item = at._replace(old=was, new=now)
            is_same_type = type(was) is type(now)
            yield from _leaves(item, path, id_places) if is_same_type else [item]
        if len(old) != len(new):
            yield at
    else:
        yield at
