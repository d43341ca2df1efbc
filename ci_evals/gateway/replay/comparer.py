"""Deciding whether a model would be shown the same by two requests."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from ci_evals.gateway.replay.masks import MASKS, Mask

DIFFERENT: Any = object()
"""What `Comparer.reconcile` gives for values that a model would tell apart."""

IsFileText = Callable[[Collection[str]], bool]
"""Whether any of some pieces of text is in a file that the agent started with."""

# A cache marker moves to the newest message, and the CLIs make up ids for what has none.
_UNSEEN_KEYS = ("cache_control",)
IGNORED_KEYS = (*_UNSEEN_KEYS, "id")
_SHORTEST_ID = 4


@dataclass
class Comparer:
    """Compares one attempt's requests with recorded ones, and learns which ids stand for which."""

    is_file_text: IsFileText
    hide: Callable[[str], str]
    """Does to a text what was done to the recording's, to keep secrets out."""
    aliases: dict[str, str] = field(default_factory=dict)
    """For each recorded id, this attempt's."""
    _seen: dict[tuple[str, str], bool] = field(default_factory=dict)

    def reconcile(self, recorded: Any, live: Any, key: str = "") -> Any:
        """`live` with the recorded text wherever only masked parts differ, or else `DIFFERENT`."""
        if recorded == live and type(recorded) is type(live):
            return live
        if isinstance(recorded, str) and isinstance(live, str):
            hidden = self.hide(live)
            if hidden == recorded:
                return live
            return recorded if self._alike(recorded, hidden) else DIFFERENT
        if key == "content" and isinstance(recorded, str) != isinstance(live, str):
            return self._reconcile_content(recorded, live)
        if isinstance(recorded, list) and isinstance(live, list) and len(recorded) == len(live):
            items = [self.reconcile(*pair) for pair in zip(recorded, live, strict=True)]
            return DIFFERENT if any(each is DIFFERENT for each in items) else items
        if isinstance(recorded, dict) and isinstance(live, dict):
            return self._reconcile_table(recorded, live, is_call=key in ("input", "args"))
        return DIFFERENT

    def as_live(self, text: str) -> str:
        """A recorded tool call's arguments, with this attempt's ids."""
        return _swapped(text, self.aliases)

    def as_recorded(self, text: str) -> str:
        return _swapped(text, {live: recorded for recorded, live in self.aliases.items()})

    def forget_since(self, aliases: dict[str, str]) -> None:
        """Goes back to earlier aliases, since a request that differs teaches nothing."""
        if aliases != self.aliases:
            self.aliases = aliases
            self._seen.clear()

    def masked(self, text: str) -> str:
        """A text with its varying parts blanked, so that a diff shows only what matters."""
        return "…".join(_fixed_parts(text, list(_matches(text))))

    def _reconcile_table(
        self, recorded: dict[str, Any], live: dict[str, Any], is_call: bool
    ) -> Any:
        ignored = _UNSEEN_KEYS if is_call or not _is_item(live) else IGNORED_KEYS
        if any(name not in ignored for name in recorded.keys() ^ live.keys()):
            return DIFFERENT
        table = {
            name: each if name in ignored else self.reconcile(recorded[name], each, name)
            for name, each in live.items()
        }
        return DIFFERENT if any(each is DIFFERENT for each in table.values()) else table

    def _reconcile_content(self, recorded: Any, live: Any) -> Any:
        """A message's text alone means the same as one block of it, which can carry a marker."""
        if isinstance(recorded, str):
            return self.reconcile([{"type": "text", "text": recorded}], live)
        blocks = self.reconcile(recorded, [{"type": "text", "text": live}])
        return DIFFERENT if blocks is DIFFERENT else blocks[0]["text"]

    def _alike(self, recorded: str, live: str) -> bool:
        if (recorded, live) not in self._seen:
            self._seen[recorded, live] = self._differ_only_in_masks(recorded, live)
        return self._seen[recorded, live]

    def _differ_only_in_masks(self, recorded: str, live: str) -> bool:
        aliases, doubtful = dict(self.aliases), set()
        theirs, ours = list(_matches(recorded)), list(_matches(live))
        if _fixed_parts(recorded, theirs) != _fixed_parts(live, ours):
            return False
        for (mask, old), (other, new) in zip(theirs, ours, strict=False):
            if mask is not other:
                return False
            if old[0] != new[0] and (not mask.marker or self.is_file_text([mask.marker])):
                doubtful.add(new[0].strip())
            for was, now in zip(old.groups(), new.groups(), strict=True):
                if mask.is_id and was and now and aliases.setdefault(was, now) != now:
                    return False
        if len(set(aliases.values())) < len(aliases) or (doubtful and self.is_file_text(doubtful)):
            return False
        self.aliases = aliases
        return True


def _is_item(table: dict[str, Any]) -> bool:
    """Whether a table is a part of the conversation's own structure, whose `id` no model reads."""
    return "type" in table or ("name" in table and ("args" in table or "response" in table))


def _matches(text: str) -> Iterator[tuple[Mask, re.Match[str]]]:
    """The masks' matches in order, less any that overlaps an earlier one."""
    found = ((mask, each) for mask in MASKS for each in mask.pattern.finditer(text))
    end = 0
    for mask, match in sorted(found, key=lambda each: each[1].start()):
        if match.start() >= end:
            end = match.end()
            yield mask, match


def _fixed_parts(text: str, matches: list[tuple[Mask, re.Match[str]]]) -> list[str]:
    """The text between the varying parts."""
    spans = (match.span(n) for _, match in matches for n in range(1, match.re.groups + 1))
    edges = [0, *(edge for span in spans if span[0] >= 0 for edge in span), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _swapped(text: str, table: dict[str, str]) -> str:
    changed = [old for old, new in table.items() if old != new and len(old) >= _SHORTEST_ID]
    if not changed:
        return text
    pattern = "|".join(map(re.escape, sorted(changed, key=len, reverse=True)))
    return re.sub(rf"(?<![0-9A-Za-z])(?:{pattern})(?![0-9A-Za-z])", lambda m: table[m[0]], text)
