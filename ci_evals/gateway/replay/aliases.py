"""Translating the values that a replay forgave.

The model knows only the recorded values, and the sandbox has new ones. So what the model writes is
translated on its way in, and what the sandbox prints on its way back.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

from ci_evals.gateway.replay.values import TIMESTAMP, Value, seconds_of, time_fields, varying_parts

_ESCAPE = r"\\[nrt]"
_RUN = re.compile(rf"{_ESCAPE}|[0-9A-Za-z]+(?:[-_][0-9A-Za-z]+){{0,12}}")
_NUMBER = re.compile(r"(?<![0-9A-Za-z.])(\d+(?:\.\d+)?)( ?[A-Za-zµ]*)")
# A part of an id this long is no coincidence. A shorter one may be, down to `_SHORTEST_PART`.
_CERTAIN_PART, _SHORTEST_PART = 6, 4
_CASES = (str, str.upper, str.lower, str.swapcase)


class AmbiguousUse(Exception):
    """The model may have used a recorded value, in a form that can't be translated."""


class Aliases:
    """The recorded values that stand for others in one attempt."""

    def __init__(self, values: Iterable[Value] = (), shadowed: Iterable[str] = ()) -> None:
        self._values = frozenset(values)
        self._shadowed = frozenset(shadowed)
        """The recorded values that the model was also shown where they have not changed."""
        self._used: dict[str, str] = {}
        """Each form that has been translated for the sandbox, with what the model wrote."""
        self._own: set[str] = set()
        """The sandbox's values that the model has written by itself."""

    def __bool__(self) -> bool:
        return bool(self._values)

    def plus(self, values: Iterable[Value], live: str) -> "Aliases | None":
        """These aliases and some more, or None if ids would no longer map one to one.

        `live` is the text of the request in which they were found.
        """
        more = {
            each
            if each.kind in ("time", "ignored")
            else Value(each.kind, *varying_parts(*each[1:]))
            for each in values
            if each.kind != "layout"
        } - self._values
        shadowed = (each.old for each in more if each.kind != "id" and each.old in live)
        whole = Aliases(self._values | more, self._shadowed.union(shadowed))
        whole._used, whole._own = dict(self._used), set(self._own)
        ids = [each for each in whole._values if each.kind == "id"]
        is_one_to_one = len({e.old for e in ids}) == len({e.new for e in ids}) == len(ids)
        return whole if is_one_to_one else None

    def can_translate(self, texts: Iterable[str]) -> bool:
        """Whether `to_live` would take all of these texts."""
        trial = Aliases(self._values, self._shadowed)
        trial._used, trial._own = dict(self._used), set(self._own)
        try:
            trial.to_live("\n".join(texts))
        except AmbiguousUse:
            return False
        return True

    def to_live(self, text: str) -> str:
        """What the model wrote, with the sandbox's values. Raises `AmbiguousUse`."""

        def rest(part: str) -> str:
            self._refuse_doubtful(re.sub(_ESCAPE, " ", part))
            self._own.update(each for each in self._verbatim.values() if each in part)
            return self._forward.to_live(part, self._used)

        translated = _replaced(text, self._verbatim, rest, self._used)
        # In the history that comes back, there would be no telling which of the two it wrote.
        if both := self._own & self._used.keys():
            raise AmbiguousUse(min(both))
        return translated

    def to_recorded(self, text: str) -> str:
        """What the sandbox printed, or sent back, with the values that the model knows."""
        table = {each.new: each.old for each in self._values if each.kind == "id"} | self._used
        return _replaced(text, table, self._backward.swap_in, {})

    @cached_property
    def _verbatim(self) -> dict[str, str]:
        """The values whose exact text can only be a copy, and is not written by chance."""
        olds = [*(each.old for each in self._values), *self._shadowed]
        return {e.old: e.new for e in self._values if _is_distinctive(e) and olds.count(e.old) == 1}

    @cached_property
    def _forward(self) -> "_IdParts":
        return _IdParts((e.old, e.new) for e in self._values if _has_parts(e))

    @cached_property
    def _backward(self) -> "_IdParts":
        return _IdParts((each.new, each.old) for each in self._values if each.kind == "id")

    @cached_property
    def _doubtful(self) -> set[str]:
        measures = (each for each in self._values if each.kind in ("duration", "number"))
        return {form for each in measures for form in _forms_of(each)}

    def _refuse_doubtful(self, text: str) -> None:
        text = re.sub(r"(?<=\d) ?(seconds?|secs?)\b", "s", text)
        ungrouped = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
        for number, unit in _NUMBER.findall(f"{text} {ungrouped}") if self._doubtful else ():
            # Letters that follow a short number directly make it a part of some word.
            is_bare = not unit[:1].isalpha() or len(number) > 2
            if number + unit.strip() in self._doubtful or (is_bare and number in self._doubtful):
                raise AmbiguousUse(number)
        dashed = re.sub(r"(?<!\d)(20\d\d)([01]\d)([0-3]\d)(?=\D|\d{6}\D|$)", r"\1-\2-\3 ", text)
        stamps = {each: time_fields(each) for each in TIMESTAMP.findall(dashed)}
        for value in self._values:
            is_pid = value.kind in ("pid", "number") and value.old.isdigit()
            if is_pid and re.search(rf"kill\b[^;&|>\n]{{0,60}}\b{value.old}\b(?!>)", text):
                raise AmbiguousUse(value.old)
            for stamp, fields in stamps.items() if value.kind == "time" else ():
                if fields <= time_fields(value.old) and not fields <= time_fields(value.new):
                    raise AmbiguousUse(stamp)


class _IdParts:
    """Translates ids that were shortened, put in another case, or stripped of their dashes."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._pairs = sorted(pairs)
        self._parts, self._signs = set[str](), set[str]()
        for old, new in self._pairs:
            was, now = _compact(old), _compact(new)
            self._parts |= _parts(was, _SHORTEST_PART)
            self._signs |= _parts(was, _CERTAIN_PART) - _parts(now, _CERTAIN_PART)
            ends = {old[:_SHORTEST_PART].lower(), old[-_SHORTEST_PART:].lower()}
            self._signs |= {e for e in ends if e not in new.lower() and len(old) >= _CERTAIN_PART}

    def to_live(self, text: str, used: dict[str, str]) -> str:
        """Like `swap_in`, but raises `AmbiguousUse` if a part of some id may be left."""
        swapped = self.swap_in(text, used)
        left = f"{swapped} {_compact(swapped)}".lower()
        if sign := next((each for each in self._signs if each in left), None):
            raise AmbiguousUse(sign)
        return swapped

    def swap_in(self, text: str, used: dict[str, str] | None = None) -> str:
        """Swaps each part that it is sure of. With `used`, it adds them, and refuses the others."""

        def swap_run(run: re.Match[str]) -> str:
            if self._parts.isdisjoint(_parts(_compact(run[0]), _SHORTEST_PART)):
                return run[0]
            groups, start = re.split(r"([-_])", run[0]), 0
            while start < len(groups):
                for end in range(len(groups), start, -2):
                    if new := self._swap("".join(groups[start:end]), used):
                        groups[start:end] = [new]
                        break
                start += 2
            return "".join(groups)

        return _RUN.sub(swap_run, text) if self._pairs else text

    def _swap(self, piece: str, used: dict[str, str] | None) -> str | None:
        """The same part of the other id, in the same case, if `piece` is a part of one."""
        wanted = _compact(piece)
        for old, new in self._pairs if len(wanted) >= _SHORTEST_PART else ():
            at = _compact(old).lower().find(wanted.lower())
            was, now = (_compact(each)[at : at + len(wanted)] for each in (old, new))
            forms = [case(now) for case in _CASES if case(was) == wanted]
            if at < 0 or was == now or not forms:
                continue
            is_sure = len(wanted) >= _CERTAIN_PART and _layout(old) == _layout(new)
            is_sure &= used is None or _stays_a_number(was, now)
            # A part that is all digits doesn't show which case the model meant.
            if used is not None and not (is_sure and len(set(forms)) == 1):
                raise AmbiguousUse(piece)
            if is_sure:
                letters = iter(forms[0])
                swapped = "".join(each if each in "-_" else next(letters) for each in piece)
                if used is not None:
                    used[swapped] = piece
                return swapped
        return None


def _replaced(
    text: str, table: Mapping[str, str], rest: Callable[[str], str], used: dict[str, str]
) -> str:
    """`text` with each key of `table` replaced, and `rest` applied to what lies between."""
    if not table:
        return rest(text)

    def pattern(key: str) -> str:
        if len(key) >= 8 and re.search(r"\d", key) and re.search(r"[A-Za-z]", key):
            # It may follow a word directly, but may not be a part of a longer id.
            return rf"(?<![0-9a-fA-F]){re.escape(key)}(?![0-9A-Za-z])"
        return rf"(?:(?<![0-9A-Za-z.])|(?<={_ESCAPE})){re.escape(key)}(?![0-9A-Za-z]|\.\d)"

    present = sorted((key for key in table if key in text), key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(pattern, present))})", text) if present else [text]
    used.update((table[each], each) for each in parts[1::2])
    return "".join(table[each] if at % 2 else rest(each) for at, each in enumerate(parts))


def _is_distinctive(value: Value) -> bool:
    digits = re.sub(r"\D", "", value.old).strip("0")
    if not _stays_a_number(value.old, value.new):
        return False
    match value.kind:
        case "id":
            # Otherwise a copy of the old one wouldn't show whether the model meant to convert it.
            forms = (str.upper, str.lower, _compact)
            return all(
                each(value.new) == value.new for each in forms if each(value.old) == value.old
            )
        case "ignored":
            # Anything that JSON would escape can't be swapped in the text of a call.
            return len(value.old) > 3 and bool(re.fullmatch(r"[\w.+-]+", value.old + value.new))
        case "time":
            return len(re.findall(r"\w+", value.old)) >= 3
        case "duration" | "number" if value.old.isdigit():
            # Powers of two are as common in code as round numbers.
            return len(digits) >= 5 and int(value.old[:18]).bit_count() > 1
        case "duration" | "number":
            return len(digits) >= 4
    return False


def _stays_a_number(old: str, new: str) -> bool:
    """Whether a call's JSON is still valid if `old` stands in it as a number."""
    return not old.isdigit() or old[0] == "0" or (new.isdigit() and new[0] != "0")


def _has_parts(value: Value) -> bool:
    return value.kind == "id" or (value.old.isdigit() and len(value.old) >= _CERTAIN_PART)


def _forms_of(value: Value) -> Iterator[str]:
    """How a model might write a measure again: as it is, without its unit, or rounded."""
    measure, seconds = value.old, seconds_of(value.old)
    if len(measure) > 1:
        yield measure.replace(" ", "")
    if value.kind == "duration":
        yield from (f"{seconds * 1000:g}ms", f"{seconds:g}s")
        yield from [f"{seconds:.0f}s"] * (seconds >= 10)
    number = re.findall(r"\d+(?:\.\d+)?", measure)[-1]
    whole, _, fraction = number.partition(".")
    if fraction or len(whole) > 2:
        yield number
    for places in range(1, len(fraction)):
        forms = f"{float(number):.{places}f}", f"{whole}.{fraction[:places]}"
        yield from (each for each in forms if len(each.replace(".", "").strip("0")) > 1)


def _compact(text: str) -> str:
    return text.replace("-", "").replace("_", "")


def _layout(id: str) -> list[int]:
    return [len(each) for each in re.split("[-_]", id)]


def _parts(text: str, size: int) -> set[str]:
    return {text[at : at + size].lower() for at in range(len(text) - size + 1)}
