"""Encoding and reading records, ours and those that another tool's results are imported as."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import webencodings
from pydantic import AwareDatetime, NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationError

from ci_evals.errors import UnreadableRecord
from ci_evals.model.trial import FORMAT, Attempt, Grade, History, Record, Versioned
from ci_evals.store.layout import ATTEMPT_FILE

IMPORTED_FILES = "*/imported-*.json"
"""Where in a store the imported results are, as a glob."""

Stored = TypeVar("Stored", bound=Versioned)


class ImportedRow(Record):
    """Another tool's result for one eval."""

    passed: NonNegativeInt
    runs: PositiveInt
    first_passed: bool
    duration_s: NonNegativeFloat
    time: AwareDatetime


class Imported(Versioned):
    """Another tool's results for one variant, by eval. They are exported, but are never trials."""

    variant: str
    rows: dict[str, ImportedRow]


def encode(record: Attempt | Grade) -> bytes:
    return record.model_dump_json(indent=1).encode() + b"\n"


def merge_histories(histories: Iterable[History]) -> list[History]:
    """Merges the copies of each attempt, keeping all their grades. The earliest comes first."""
    found: dict[str, History] = {}
    for history in histories:
        if seen := found.get(history.attempt.id):
            grades = {grade.id: grade for grade in (*seen.grades, *history.grades)}
            history = History(seen.attempt, tuple(grades.values()))
        found[history.attempt.id] = history
    return sorted(found.values(), key=lambda each: (each.attempt.started_at, each.attempt.id))


def read_record(kind: type[Stored], path: Path | str) -> Stored:
    """Reads one record from its file.

    An unreadable record stops the command: skipping it would mean paying for it again.
    """
    return parse_record(kind, read_file(path), path)


def read_file(path: Path | str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise damaged(path, error.strerror or str(error)) from None


def parse_record(
    kind: type[Stored], content: bytes, path: Path | str, branch: str | None = None
) -> Stored:
    """One record. `path`, and `branch` if it is published, say where it is in messages."""
    try:
        record = kind.model_validate_json(webencodings.decode(content, "utf-8", errors="strict")[0])
    except UnicodeDecodeError:
        raise damaged(path, "it is not text", branch) from None
    except ValidationError as error:
        _refuse_newer(kind, _stated_format(content), path, branch)
        raise damaged(path, first_error(error), branch) from None
    _refuse_newer(kind, record.format, path, branch)
    return record


def first_error(error: ValidationError) -> str:
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"]))
    return f"{where}: {first['msg']}" if where else first["msg"]


def damaged(path: Path | str, cause: str, branch: str | None = None) -> UnreadableRecord:
    """The error for a damaged record, with advice on how to repair it."""
    if branch:
        fix = "Run `ci-evals mend`, which restores it from the branch's history, or else drops it."
    elif Path(path).name == ATTEMPT_FILE:
        fix = "Restore it from git, or delete its folder to run that trial again."
    else:
        fix = "Restore it from git, or delete it to grade that trial again."
    return UnreadableRecord(f"{_location(path, branch)} is damaged ({cause}). {fix}", str(path))


def _stated_format(content: bytes) -> int:
    try:
        return int(json.loads(content)["format"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return FORMAT


def _refuse_newer(kind: type[Versioned], stated: int, path: Path | str, branch: str | None) -> None:
    if stated > (known := kind.model_fields["format"].default):
        raise UnreadableRecord(
            f"{_location(path, branch)} has format {stated}, and this ci-evals reads such a file "
            f"up to format {known}. Upgrade ci-evals.",
            str(path),
            newer=True,
        )


def _location(path: Path | str, branch: str | None) -> str:
    return f"{path} on the branch `{branch}`" if branch else str(path)
