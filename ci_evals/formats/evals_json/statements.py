"""A case's statements as checks, in the spellings that the format's users write."""

import re
from typing import Any

from ci_evals.model.checks import Check, JudgeCheck, TypedStatement

NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")

_LITERAL = ("contains", "not_contains", "contains_phrase", "substring", "substring_all")
_PATTERN = ("contains_pattern", "not_contains_pattern", "regex", "absent_regex")
_VALUE_KEYS = ("value", "values", "phrase", "pattern")
_SCOPES = ("full", "subject", "body")


class Mistake(Exception):
    """An invalid field in a case. The message starts with the field's name."""


def text_under(table: dict[str, Any], *keys: str) -> str | None:
    """The text of a field that has several spellings, or None if it is absent or blank."""
    found: dict[str, str] = {}
    for key in (each for each in keys if table.get(each) is not None):
        if not isinstance(table[key], str):
            raise Mistake(f"`{key}` must be a string, in quotes, but is {table[key]!r:.80}.")
        if NOT_TEXT.search(table[key]):
            raise Mistake(f"`{key}` holds a NUL, or half of a character. Remove that escape.")
        if table[key].strip():
            found.setdefault(table[key], key)
    if len(found) > 1:
        first, second, *_ = found.values()
        raise Mistake(
            f"`{first}` and `{second}` are two names for one field, and differ. Keep one."
        )
    return next(iter(found), None)


def statements_of(case: dict[str, Any]) -> list[Check]:
    checks: list[Check] = []
    for key in ("assertions", "expectations", "expected_behavior"):
        items = [] if case.get(key) in (None, "") else case[key]
        if not isinstance(items, list | str):
            raise Mistake(f"`{key}` must be a list of statements, in [square brackets].")
        for number, item in enumerate([items] if isinstance(items, str) else items, 1):
            try:
                check = _check(item if isinstance(item, dict) else {"text": item})
            except Mistake as mistake:
                raise Mistake(f"in item {number} of `{key}`, {mistake}") from None
            checks += [check] * (check not in checks)
    return checks


def _check(item: dict[str, Any]) -> Check:
    text, kind = text_under(item, "text", "assertion"), text_under(item, "type", "check")
    kind = kind and kind.strip().lower()
    if kind in (*_LITERAL, *_PATTERN):
        return _typed(item, kind, text or text_under(item, "name"))
    if valued := [key for key in _VALUE_KEYS if key in item and kind not in ("semantic", "judge")]:
        known = ", ".join((*_LITERAL, *_PATTERN))
        raise Mistake(
            f"`type` must say how to use `{valued[0]}`, but is {kind!r}. Write one of {known}."
        )
    if sentence := text or text_under(item, "description", "value"):
        return JudgeCheck(judge=sentence)
    raise Mistake("`text` is missing or empty. Write the statement, or remove the item.")


def _typed(item: dict[str, Any], kind: str, name: str | None) -> TypedStatement:
    values = [text_under(item, "value", "phrase", "pattern") or item.get("value")]
    if kind == "substring_all":
        values = item["values"] if isinstance(item.get("values"), list) else []
    texts = [
        each for each in values if each and isinstance(each, str) and not NOT_TEXT.search(each)
    ]
    if not texts or len(texts) < len(values):
        key = "values" if kind == "substring_all" else "pattern" if kind in _PATTERN else "value"
        raise Mistake(f"`{key}` is missing or empty, and `{kind}` needs it. Add it.")
    flags, scope = text_under(item, "flags") or "", text_under(item, "scope") or "full"
    flags += "i" if item.get("case_sensitive") is False else ""
    if scope not in _SCOPES:
        raise Mistake(f"`scope` must be one of {', '.join(_SCOPES)}, but is {scope!r}.")
    if set(flags) - set("imsxgu"):
        raise Mistake(f"`flags` may hold i, m, s and x, but is {flags!r}.")
    pattern = texts[0] if kind in _PATTERN else re.escape(texts[0])
    if kind == "substring_all":
        pattern = r"\A" + "".join(rf"(?=[\s\S]*?{re.escape(each)})" for each in texts)
    return TypedStatement.model_validate(
        {
            "name": name or f"{kind} {', '.join(texts)}",
            "answer": _with_flags(pattern, flags),
            "absent": kind.startswith(("not_", "absent_")),
            "scope": scope,
        }
    )


def _with_flags(pattern: str, flags: str) -> str:
    """A pattern with just these flags. Checks are multiline by default, so that is turned off."""
    if inline := re.match(r"\(\?([imsx]+)\)", pattern):
        pattern, flags = pattern[inline.end() :], flags + inline[1]
    switches = "".join(each for each in "imsx" if each in flags) + ("" if "m" in flags else "-m")
    # With `x`, a comment at the end would swallow the bracket.
    whole = f"(?{switches}:{pattern}" + ("\n)" if "x" in flags else ")")
    try:
        re.compile(pattern, re.VERBOSE * ("x" in flags))
        re.compile(whole)
    except (re.error, OverflowError, RecursionError) as error:
        raise Mistake(f"`pattern` is not a regular expression ({error}). Correct it.") from None
    return whole
