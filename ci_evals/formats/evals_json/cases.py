"""One evals.json, or one trigger set, as evals, in the spellings that the format's users write."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from ci_evals.config.files import CASES_FILE, escapes, is_trigger_set, with_links_followed, withheld
from ci_evals.config.text import decode, read_json
from ci_evals.errors import UsageError
from ci_evals.formats.questions import name_from_text
from ci_evals.model.checks import Check, JudgeCheck, SkillCheck, TypedStatement
from ci_evals.model.eval import Eval, Rubric, Step
from ci_evals.model.listing import File, Listing, Tree
from ci_evals.model.skills import skill_names

_LARGEST_FILE = 8 << 20
_PROMPT_KEYS = ("prompt", "question", "task", "query")
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")

_LITERAL = ("contains", "not_contains", "contains_phrase", "substring", "substring_all")
_PATTERN = ("contains_pattern", "not_contains_pattern", "regex", "absent_regex")
_VALUE_KEYS = ("value", "values", "phrase", "pattern")
_SCOPES = ("full", "subject", "body")


@dataclass(frozen=True)
class CaseFile:
    """An evals.json or a trigger set, parsed."""

    source: str
    cases: Sequence[Any]
    skill_name: str | None


@dataclass(frozen=True)
class Subject:
    """The skill that a file's cases are about."""

    name: str
    skills: Listing
    """What to install: that skill, or all the skills of a plug-in."""
    roots: Sequence[str]
    """The folders from which a case's `files` may start."""


def read_cases(file: File) -> CaseFile:
    if file.mode == "link":
        raise UsageError(f"{file.source}: is a symbolic link. Replace it with the file itself.")
    if len(content := file.read()) > _LARGEST_FILE:
        raise UsageError(
            f"{file.source}: is over {_LARGEST_FILE >> 20} MB. Move inputs to `files`."
        )
    text, invalid = decode(content, file.source), "is not JSON: {error}. Correct that line."
    try:
        data = read_json(text, file.source, invalid, object_pairs_hook=_unique_keys, strict=False)
        if not isinstance(data, dict):
            data = {"evals": data}
        keys = [key for key in ("evals", "cases", "queries") if key in data]
        if len(keys) > 1:
            raise Mistake(f"has both `{keys[0]}` and `{keys[1]}`. Put all the cases under one.")
        is_one_case = not keys and any(key in data for key in _PROMPT_KEYS)
        cases = [data] if is_one_case else data[keys[0]] if keys else None
        if not isinstance(cases, list):
            raise Mistake("has no list of cases. Put them in a list under `evals`.")
        return CaseFile(file.source, cases, text_under(data, "skill_name"))
    except Mistake as mistake:
        raise UsageError(f"{file.source}: {mistake}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    for key, value in pairs:
        if table[key] != value:
            place = f"case {table['id']}: " if "id" in table else ""
            raise Mistake(f"{place}`{key}` is there twice. Keep one.")
    return table


def load_cases(file: CaseFile, subject: Subject, tree: Tree) -> list[Eval]:
    """An eval for each case, named <skill>/<id>."""
    evals: dict[str, Eval] = {}
    for number, case in enumerate(file.cases, 1):
        try:
            if not isinstance(case, dict):
                raise Mistake("must be an object, with a `prompt`.")
            made = _eval(case, file, subject, tree)
            earlier = evals.setdefault(made.name, made)
            content = attrgetter("prompt", "checks", "workspace")
            if content(earlier) != content(made):
                field = "id" if "id" in case else "name" if "name" in case else "prompt"
                raise Mistake(f"`{field}` is that of an earlier case. Give each its own `id`.")
        except Mistake as mistake:
            stated = case.get("id") if isinstance(case, dict) else None
            which = f"number {number} in the list" if stated is None else f"{stated!s:.100}"
            raise UsageError(f"{file.source}: case {which}: {mistake}") from None
    return list(evals.values())


def _eval(case: dict[str, Any], file: CaseFile, subject: Subject, tree: Tree) -> Eval:
    prompt = text_under(case, *_PROMPT_KEYS)
    if prompt is None:
        raise Mistake("`prompt` is missing or empty. Write the task for the agent in it.")
    expected, statements = text_under(case, "expected_output", "ground_truth"), _statements_of(case)
    if expected and not statements:
        statements = [JudgeCheck(judge=f"The result meets this description: {expected}")]
        expected = None
    checks = (*_skill_load_checks(case, subject, alone=not statements), *statements)
    if not any(each.required for each in checks):
        raise Mistake("has no `assertions`, `expected_output` or `should_trigger`. Add one.")
    inputs = _inputs(case.get("files") or [], subject, tree)
    judged = any(isinstance(each, JudgeCheck) for each in checks)
    return Eval(
        name=f"{subject.name}/{_name(case, prompt, file)}",
        folder=file.source,
        sources=(file.source, *(each.source for each in inputs.values())),
        steps=(Step(prompt, (*checks, Rubric(expected if judged else None))),),
        workspace=inputs,
        skills=subject.skills,
        needs_skills=not statements,
        suites=("skills" if statements else "triggers",),
        judged=judged,
        unprovable="It loads, but a skill's case has no solution to prove it with.",
    )


def _name(case: Mapping[str, Any], prompt: str, file: CaseFile) -> str:
    """A case's name, which never depends on its position, so that reordering changes nothing."""
    stated = case.get("name") if case.get("id") is None else case["id"]
    if isinstance(stated, bool) or not isinstance(stated, int | float | str | None):
        raise Mistake(f"`id` must be a number or a string, but is {stated!r:.80}.")
    stated = int(stated) if isinstance(stated, float) and stated.is_integer() else stated
    own = re.sub(r"[^\w.-]+", "-", "" if stated is None else str(stated)).strip("-.")[:80]
    start = "" if posixpath.basename(file.source) == CASES_FILE else "trigger-"
    return start + (own or name_from_text(prompt))


def _skill_load_checks(case: Mapping[str, Any], subject: Subject, *, alone: bool) -> list[Check]:
    """The check on whether the skill was loaded. It decides only where the case says so."""
    should, expected = case.get("should_trigger"), case.get("expected_skill", subject.name)
    if not isinstance(should, bool | None):
        raise Mistake(f"`should_trigger` must be true or false, without quotes, but is {should!r}.")
    offered = sorted(skill_names(subject.skills))
    required = should is not None or (alone and "expected_skill" in case)
    if should is False or (should is None and expected is None):
        return [
            SkillCheck(skill=e, max=0, name=f"doesn't load {e}", required=required) for e in offered
        ]
    if expected not in offered and len(offered) == 1 and (should or expected == subject.name):
        expected = offered[0]
    if should and expected not in offered:
        raise Mistake(
            f"`should_trigger` could mean {' or '.join(offered)}. Name one in `expected_skill`."
        )
    return [
        SkillCheck(skill=e, name=f"loads {e}", required=required) for e in offered if e == expected
    ]


def _inputs(paths: object, subject: Subject, tree: Tree) -> Listing:
    """A case's input files, each at the path in the workspace by which the case names it."""
    if not (isinstance(paths, list) and all(map(_is_path, paths))):
        raise Mistake("`files` must be a list of paths, each in quotes.")
    inputs: dict[str, File] = {}
    for stated in paths:
        path = posixpath.normpath(stated.replace("\\", "/"))
        places = {
            tree.source(posixpath.join(root, path)): posixpath.join(root, path)
            for root in subject.roots
        }
        inside = (v for k, v in places.items() if k and not escapes(k))
        found = [listed for each in inside if (listed := tree.files(each))]
        if len(found) != 1:
            roots = " and from ".join(dict.fromkeys(subject.roots))
            problem = "is found both from" if found else "git doesn't list, from"
            raise Mistake(f"`files` names `{stated}`, which {problem} {roots}. Correct the path.")
        target = re.sub(r"^(\.\.(/|$))+", "", path)
        for key, file in _allowed(found[0], stated, subject, tree).items():
            inputs[posixpath.normpath(posixpath.join(target, key))] = file
    return with_links_followed(inputs, tree)


def _is_path(value: object) -> bool:
    return isinstance(value, str) and bool(value) and not _NOT_TEXT.search(value)


def _allowed(listed: Listing, stated: str, subject: Subject, tree: Tree) -> Listing:
    # A project that is itself the skill has its inputs in evals/, which is otherwise withheld.
    own = tuple(f"{tree.source(posixpath.join(root, 'evals'))}/" for root in subject.roots)
    kept_out = withheld([each.source for each in listed.values()], tree.source("."))
    allowed = {
        key: file
        for key, file in listed.items()
        if (file.source.startswith(own) or file.source not in kept_out)
        and not (posixpath.basename(file.source) == CASES_FILE or is_trigger_set(file))
        and file.mode != "submodule"
    }
    if not allowed:
        raise Mistake(f"`files` names `{stated}`, which may hold answers or keys. Remove it.")
    return allowed


class Mistake(Exception):
    """An invalid field in a case. The message starts with the field's name."""


def text_under(table: dict[str, Any], *keys: str) -> str | None:
    """The text of a field that has several spellings, or None if it is absent or blank."""
    found: dict[str, str] = {}
    for key in (each for each in keys if table.get(each) is not None):
        if not isinstance(table[key], str):
            raise Mistake(f"`{key}` must be a string, in quotes, but is {table[key]!r:.80}.")
        if _NOT_TEXT.search(table[key]):
            raise Mistake(f"`{key}` holds a NUL, or half of a character. Remove that escape.")
        if table[key].strip():
            found.setdefault(table[key], key)
    if len(found) > 1:
        first, second, *_ = found.values()
        raise Mistake(
            f"`{first}` and `{second}` are two names for one field, and differ. Keep one."
        )
    return next(iter(found), None)


def _statements_of(case: dict[str, Any]) -> list[Check]:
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
        each for each in values if each and isinstance(each, str) and not _NOT_TEXT.search(each)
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
