"""The `[[checks]]` of an eval."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag


class Strict(BaseModel):
    """Something a user wrote: an unknown key or a wrong type is a mistake, never ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error}). Correct the pattern") from None
    return pattern


Text = Annotated[str, Field(min_length=1)]
Pattern = Annotated[Text, AfterValidator(_compiles)]
Seconds = Annotated[float, Field(gt=0)]


class RunCheck(Strict):
    run: Text
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    exit_code: int = 0
    timeout: Seconds | None = None


class FileCheck(Strict):
    file: Text
    matches: Pattern | list[Pattern] | None = None
    not_matches: Pattern | list[Pattern] | None = None


CHECK_KINDS: dict[str, type[Strict]] = {"run": RunCheck, "file": FileCheck}


def _kind(value: Any) -> str | None:
    keys = value if isinstance(value, dict) else getattr(value, "model_fields_set", ())
    kinds = [kind for kind in CHECK_KINDS if kind in keys]
    return f"<{kinds[0]}>" if len(kinds) == 1 else None


Check = Annotated[
    Annotated[RunCheck, Tag("<run>")] | Annotated[FileCheck, Tag("<file>")],
    Discriminator(
        _kind,
        custom_error_type="check_kind",
        custom_error_message=f"needs exactly one of the keys {', '.join(CHECK_KINDS)}",
    ),
]


def each_of(patterns: str | list[str] | None) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())
