"""The kinds of value that can be noise: a time, a measure and a random id.

Nothing here knows any tool's output. It only says whether two values are of one kind, and a control
says whether the place that holds them varies by itself.
"""

import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Literal, NamedTuple

Kind = Literal["time", "duration", "number", "id", "layout", "pid", "ignored"]
"""`layout` is a line's padding and colours. The last two come only from patterns."""

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
_MONTH = "(?:" + "|".join(f"{each[:3]}(?:{each[3:]})?" for each in _MONTHS) + ")"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]*day)?,? +)"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z| ?(?:UTC|GMT)?[+-]\d\d:?\d\d)?"
# A day comes before its month only with a year after it, or it could be a size in `ls -l`.
_DATE = (
    rf"(?:\d{{4}}[-/]\d\d[-/]\d\d|\d\d?/\d\d?/\d{{4}}|\d\d?[-/ ]{_MONTH}[-/ ]\d{{4}}"
    rf"|{_MONTH} +\d\d?(?:,? +\d{{4}})?)"
)
TIMESTAMP = re.compile(
    rf"(?:{_WEEKDAY}{_MONTH} +\d\d? {_CLOCK}(?: [A-Z]{{3,4}}| [+-]\d\d)? \d{{4}}"
    rf"|{_WEEKDAY}?{_DATE}(?:(?:[T:]|,? +){_CLOCK}|T\d\d[-_]\d\d[-_][\d_-]+Z)?|{_CLOCK})(?!\d)"
)

_NUMBER = r"\d+(?:\.\d+)?"
_SECONDS = {"ns": 1e-9, "µs": 1e-6, "μs": 1e-6, "us": 1e-6, "ms": 1e-3, "m": 60, "h": 3600}
_SECONDS |= dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1) | {"min": 60}
_DURATION = re.compile(rf"(?:\d+ ?(?:h|min|m) ?)*{_NUMBER} ?(?:{'|'.join(_SECONDS)})\b")
_SIZE = re.compile(rf"({_NUMBER})(?: ?(?:([kKMGT])i?)?(B?)((?:/s|%)?))")
_TOKEN = re.compile(
    rf"{TIMESTAMP.pattern}|{_DURATION.pattern}(?!-)|{_NUMBER} ?(?:[kKMGT]i?B?|B)(?:/s)?(?![\w-])"
    r"|\d+(?:\.\d+)+|\\[nrt]|[\w+-]+|\S"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SEPARATOR = re.compile(r"([-_+])")
_PLAIN_WORDS = re.compile(
    r"(?![A-Fa-f]+$)(?:[A-Z]?[a-z]+(?:[A-Z][a-z]{2,})*|[A-Z]+)(?:[-_](?:[a-z]+|[A-Z]+))*"
)
# A number beside one of these is an outcome, however much it varies.
_OUTCOME = re.compile(
    r"code|status|http|exit(ed)?|(fail|pass|skipp)(ed)?|(error|warning|failure|test|problem)s?",
    re.IGNORECASE,
)
_STATUSES = {str(each.value) for each in HTTPStatus} | {"000"}
_HEX = re.compile(r"(0x)?[0-9a-f-]+", re.IGNORECASE)
# Test runners leave a test's time out if it is short.
_OPTIONAL_TIME = re.compile(rf" \({_DURATION.pattern}\)$")
_SHORTEST_ID = 4
_FEW_SECONDS = 3


class Value(NamedTuple):
    """What a recording has at some place, and what this attempt has there."""

    kind: Kind
    old: str
    new: str


def changed_values(old: str, new: str) -> dict[int, Value] | None:
    """The values in which two lines differ, by position, or None if anything else differs."""
    lines = [_COLOUR.sub("", each) for each in (old, new)]
    if sum(bool(_OPTIONAL_TIME.search(each)) for each in lines) == 1:
        lines = [each if _OPTIONAL_TIME.search(each) else f"{each} (0 ms)" for each in lines]
    before, after = map(_TOKEN.findall, lines)
    if len(before) != len(after):
        return None
    found = {}
    for at, (was, now) in enumerate(zip(before, after, strict=True)):
        if was != now:
            kind = _kind_of(was, now)
            if kind is None or _is_outcome(was, now, before, at):
                return None
            found[at] = Value(kind, was, now)
    return found or {-1: Value("layout", "", "")}


def is_like(value: Value, seen: Sequence[str]) -> bool:
    """Whether the new value is in keeping with those that controls printed in its place."""
    if value.kind in ("time", "layout"):
        return bool(seen)
    seen = [each for each in seen if _keeps_constant_parts(value, each)]
    old, new = varying_parts(value.old, value.new)
    if value.kind == "id" or not seen:
        was_hex = all(
            _HEX.fullmatch(varying_parts(each, value.new)[0]) for each in (value.old, *seen)
        )
        return bool(seen and (_HEX.fullmatch(new) or not was_hex))
    if len(old) == len(new) == 1:
        # One digit for another is more often a choice than a measure.
        return value.new in seen
    known = (_measure(varying_parts(each, value.new)[0]) for each in (value.old, *seen))
    now = _measure(new)
    assert now
    return value.new in seen or any(_is_near(each.size, now.size) for each in known if each)


def agrees_by_chance(value: Value) -> bool:
    """Whether it is a duration so short, for its precision, that runs often print the same."""
    if value.kind != "duration":
        return False
    parts = varying_parts(value.old, value.new)
    old, new = (int(re.sub(r"\D", "", each)[:18]) for each in parts)
    return abs(old - new) == 1 or all(each and each.size < 0.1 for each in map(_measure, parts))


def varying_parts(old: str, new: str) -> tuple[str, str]:
    """Two tokens without the parts that both start or end with, such as `job-` in `job-17`."""
    before, after = _SEPARATOR.split(old), _SEPARATOR.split(new)
    for end in (0, -1):
        while min(len(before), len(after)) > 1 and before[end] == after[end]:
            del before[end], after[end]
    return "".join(before), "".join(after)


def seconds_of(duration: str) -> float:
    found = _measure(duration)
    return found.size if found else 0.0


def time_fields(timestamp: str) -> set[int]:
    """A timestamp's numbers, with its month as one of them."""
    months = {at for at, each in enumerate(_MONTHS, 1) if each[:3] in timestamp}
    return months | {int(each[:18]) for each in re.findall(r"\d+", timestamp)}


def _kind_of(old: str, new: str) -> Kind | None:
    if TIMESTAMP.fullmatch(old) and TIMESTAMP.fullmatch(new):
        return "time" if _format_of(old) == _format_of(new) else None
    old, new = varying_parts(old, new)
    was, now = _measure(old), _measure(new)
    if was and now:
        return None if was.unit != now.unit else "duration" if was.unit == "s" else "number"
    is_random = not (_PLAIN_WORDS.fullmatch(old) or _PLAIN_WORDS.fullmatch(new))
    is_word = re.fullmatch(r"[\w+-]+", old + new, re.ASCII)
    return "id" if is_random and is_word and len(old) == len(new) >= _SHORTEST_ID else None


def _format_of(timestamp: str) -> str:
    """A timestamp's punctuation, without the sign of its time zone."""
    return re.sub(r"[\w+-]+", "x", " ".join(timestamp.split()))


def _is_outcome(old: str, new: str, tokens: Sequence[str], at: int) -> bool:
    """Whether two numbers are exit codes, HTTP statuses or counts of results."""
    # A long number beside `code` is a one-time code, and no exit code.
    if not (old.isdigit() and new.isdigit() and min(len(old), len(new)) < 5):
        return False
    before = [each for each in tokens[max(0, at - 3) : at] if each.isalnum() and each != "with"]
    beside = (*before[-1:], *tokens[at + 1 : at + 2])
    return (old in _STATUSES and new in _STATUSES) or any(map(_OUTCOME.fullmatch, beside))


def _keeps_constant_parts(value: Value, seen: str) -> bool:
    """Whether the parts of a token that stayed the same in a control are the same now."""
    old, control, new = (set(re.split(r"[-_+]", each)) for each in (value.old, seen, value.new))
    start = value.old[:3]
    has_prefix = start.isalpha() and seen.startswith(start)
    return old & control <= new and (not has_prefix or value.new.startswith(start))


class _Measure(NamedTuple):
    size: float
    unit: str


def _measure(token: str) -> _Measure | None:
    if _DURATION.fullmatch(token):
        parts = re.findall(rf"({_NUMBER}) ?([^\d\s.]+)", token)
        return _Measure(sum(float(number) * _SECONDS[unit] for number, unit in parts), "s")
    if found := _SIZE.fullmatch(token):
        scale = 1000 ** " KMGT".index((found[2] or " ").upper())
        return _Measure(float(found[1]) * scale, found[4])
    return None


def _is_near(one: float, other: float) -> bool:
    """False for a measure that moved tenfold, and by more than a few units."""
    small, large = sorted((one, other))
    return large < 10 * small or large - small <= _FEW_SECONDS
