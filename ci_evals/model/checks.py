"""The `[[checks]]` of an eval."""

import re
from typing import Annotated, Any

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag


class Strict(BaseModel):
    """Something a user wrote: an unknown key or a wrong type is a mistake, never ignored."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error}). Correct the pattern") from None
    return pattern


def _is_glob(pattern: str) -> str:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        raise ValueError(
            f"is not a pattern as in .gitignore: {pattern!r}. Write folders with /, not \\"
        ) from None
    return pattern


Text = Annotated[str, Field(min_length=1)]
Pattern = Annotated[Text, AfterValidator(_compiles)]
Glob = Annotated[Text, AfterValidator(_is_glob)]
Seconds = Annotated[float, Field(gt=0)]


class RunCheck(Strict):
    run: Text
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    exit_code: int = 0
    timeout: Seconds | None = None


class FileCheck(Strict):
    file: Glob
    matches: Pattern | list[Pattern] | None = None
    not_matches: Pattern | list[Pattern] | None = None


class RanCheck(Strict):
    ran: Pattern


class NotRanCheck(Strict):
    not_ran: Pattern


class FirstRanCheck(Strict):
    first_ran: Pattern


class AnswerCheck(Strict):
    answer: Pattern


class JudgeCheck(Strict):
    judge: Text


CHECK_KINDS: dict[str, type[Strict]] = {
    "run": RunCheck,
    "file": FileCheck,
    "ran": RanCheck,
    "not_ran": NotRanCheck,
    "first_ran": FirstRanCheck,
    "answer": AnswerCheck,
    "judge": JudgeCheck,
}


def _kind(value: Any) -> str | None:
    keys = value if isinstance(value, dict) else getattr(value, "model_fields_set", ())
    kinds = [kind for kind in CHECK_KINDS if kind in keys]
    return f"<{kinds[0]}>" if len(kinds) == 1 else None


Check = Annotated[
    Annotated[RunCheck, Tag("<run>")]
    | Annotated[FileCheck, Tag("<file>")]
    | Annotated[RanCheck, Tag("<ran>")]
    | Annotated[NotRanCheck, Tag("<not_ran>")]
    | Annotated[FirstRanCheck, Tag("<first_ran>")]
    | Annotated[AnswerCheck, Tag("<answer>")]
    | Annotated[JudgeCheck, Tag("<judge>")],
    Discriminator(
        _kind,
        custom_error_type="check_kind",
        custom_error_message=f"needs exactly one of the keys {', '.join(CHECK_KINDS)}",
    ),
]


def each_of(patterns: str | list[str] | None) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())
