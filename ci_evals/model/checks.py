"""The `[[checks]]` of an eval."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import Discriminator, Tag

from ci_evals.model.fields import Glob, Pattern, Seconds, Strict, Text


class RunCheck(Strict):
    """A command that must exit and print as stated."""

    run: Text
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    exit_code: int = 0
    timeout: Seconds | None = None


class FileCheck(Strict):
    """Files that must exist, and patterns that they must or must not hold."""

    file: Glob
    matches: Pattern | list[Pattern] | None = None
    not_matches: Pattern | list[Pattern] | None = None


class RanCheck(Strict):
    """A pattern that one of the agent's shell commands must match."""

    ran: Pattern


class NotRanCheck(Strict):
    """A pattern that none of the agent's shell commands may match."""

    not_ran: Pattern


class FirstRanCheck(Strict):
    """A pattern that the agent's first shell command must match."""

    first_ran: Pattern


class AnswerCheck(Strict):
    """A pattern that the agent's final answer must match."""

    answer: Pattern


class JudgeCheck(Strict):
    """A sentence about the work, which the judge must hold true."""

    judge: Text


TranscriptCheck = RanCheck | NotRanCheck | FirstRanCheck | AnswerCheck
Check = RunCheck | FileCheck | TranscriptCheck | JudgeCheck
"""Every kind of check. mypy fails until `graders.registry` gives a new one a grader."""

CHECK_KINDS: dict[str, type[Strict]] = {
    next(iter(kind.model_fields)): kind for kind in get_args(Check)
}
"""Each kind, by the key that marks it, which is its first field."""


def _kind(value: Any) -> str | None:
    keys = value if isinstance(value, dict) else getattr(value, "model_fields_set", ())
    kinds = [kind for kind in CHECK_KINDS if kind in keys]
    return f"<{kinds[0]}>" if len(kinds) == 1 else None


if TYPE_CHECKING:
    StatedCheck = Check
else:
    # A check as a user writes it, whose kind pydantic tells from its keys.
    StatedCheck = Annotated[
        reduce(or_, (Annotated[kind, Tag(f"<{key}>")] for key, kind in CHECK_KINDS.items())),
        Discriminator(
            _kind,
            custom_error_type="check_kind",
            custom_error_message=f"needs exactly one of the keys {', '.join(CHECK_KINDS)}",
        ),
    ]


def each_of(patterns: str | list[str] | None) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())
