"""Describing a fork: which call's result differed, and how."""

import difflib
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ci_evals.gateway.replay.comparer import DIFFERENT, IGNORED_KEYS, Comparer
from ci_evals.gateway.replay.recording import Conversation, common_length
from ci_evals.model.trial import Fork

_LONGEST_DIFF = 4000
_LONGEST_LINE = 300
_MOST_LINES = 5000
_RESULT_KEYS = ("tool_use_id", "tool_call_id", "call_id", "id")


def describe_fork(
    step: int, recorded: Conversation, live: Conversation, alike: int, comparer: Comparer
) -> Fork:
    """How `live` differs from the nearest recorded request, whose first `alike` messages match."""
    old, new = ({**each.settings, "messages": each.messages[alike:]} for each in (recorded, live))
    was, now, holders = _first_difference(old, new, comparer, [])
    ids = [each[key] for each in reversed(holders) for key in _RESULT_KEYS if key in each]
    return Fork(step=step, command=_call_of(ids, live.messages), diff=_diff(was, now, comparer))


def _first_difference(
    old: Any, new: Any, comparer: Comparer, holders: list[dict[str, Any]]
) -> tuple[Any, Any, list[dict[str, Any]]]:
    """The smallest values that differ, and the tables around the new one."""
    pairs: list[tuple[Any, Any]] = []
    if isinstance(old, dict) and isinstance(new, dict):
        # Only text explains a difference, so flags such as `is_error` come last.
        keys = sorted(new.keys() | old.keys(), key=lambda k: (isinstance(new.get(k), bool), k))
        pairs = [(old.get(k), new.get(k)) for k in keys if k not in IGNORED_KEYS]
        holders = [*holders, new]
    elif isinstance(old, list) and isinstance(new, list):
        pairs = list(zip(old, new, strict=False))
    for was, now in pairs:
        if comparer.reconcile(was, now, "content") is DIFFERENT:
            return _first_difference(was, now, comparer, holders)
    return old, new, holders


def _call_of(ids: list[Any], messages: list[Any]) -> str:
    """The command, or else the name and arguments, of the call that has one of these ids."""
    for table in _tables(messages):
        if ids and ids[0] in (table.get("call_id"), table.get("id")):
            call = table["function"] if isinstance(table.get("function"), dict) else table
            stated = (call[key] for key in ("input", "arguments", "args") if key in call)
            if (arguments := next(stated, None)) is not None:
                return _in_words(str(call.get("name", "")), arguments)[:_LONGEST_DIFF]
    return ""


def _in_words(name: str, arguments: Any) -> str:
    with suppress(ValueError, TypeError):
        arguments = json.loads(arguments)
    command = isinstance(arguments, dict) and (arguments.get("command") or arguments.get("cmd"))
    return str(command) if command else f"{name} {json.dumps(arguments, ensure_ascii=False)}"


def _tables(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tables(each)


def _diff(old: Any, new: Any, comparer: Comparer) -> str:
    texts = [each if isinstance(each, str) else json.dumps(each, indent=1) for each in (old, new)]
    texts[1] = comparer.hide(texts[1])
    # If only masked parts differ, they are a file's text, and so are what must be shown.
    masked = list(map(comparer.masked, texts))
    before, after = (each.splitlines() for each in (masked if len(set(masked)) > 1 else texts))
    start = max(0, common_length(before, after) - 1)
    window = slice(start, start + _MOST_LINES)
    lines = list(difflib.unified_diff(before[window], after[window], lineterm="", n=1))[2:]
    shown = ("…" if line.startswith("@@") else line[:_LONGEST_LINE] for line in lines[1:])
    return "\n".join(shown)[:_LONGEST_DIFF]
