"""Encoding and reading records."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import webencodings
from pydantic import ValidationError

from ci_evals.errors import UsageError
from ci_evals.model.trial import FORMAT, Attempt, Grade, History, Versioned
from ci_evals.store.layout import ATTEMPT_FILE, GRADE_FILE, is_of_a_trial

Stored = TypeVar("Stored", bound=Versioned)


def encode(record: Attempt | Grade) -> bytes:
    return record.model_dump_json(indent=1).encode() + b"\n"


def read_histories(folders: Iterable[str]) -> list[History]:
    """Reads trials' folders, earliest first.

    Copies of one attempt count once, with the grades of them all.
    """
    found: dict[str, History] = {}
    for folder in folders:
        names = os.listdir(folder)
        # Git leaves a trial's folder behind if a file of the desktop's is in it.
        if ATTEMPT_FILE not in names and not any(map(is_of_a_trial, names)):
            continue
        history = _read_history(folder, names)
        if seen := found.get(history.attempt.id):
            grades = {grade.id: grade for grade in (*seen.grades, *history.grades)}
            history = History(seen.attempt, tuple(grades.values()))
        found[history.attempt.id] = history
    return sorted(found.values(), key=lambda each: (each.attempt.started_at, each.attempt.id))


def _read_history(folder: str, names: list[str]) -> History:
    # Paths are strings here, since `Path` would double the time that a large store takes.
    paths = (f"{folder}/{name}" for name in sorted(filter(GRADE_FILE.fullmatch, names)))
    grades = tuple(read_record(Grade, path) for path in paths)
    return History(read_record(Attempt, f"{folder}/{ATTEMPT_FILE}"), grades)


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
        raise _damaged(path, error.strerror or str(error)) from None


def parse_record(kind: type[Stored], content: bytes, path: Path | str) -> Stored:
    try:
        record = kind.model_validate_json(webencodings.decode(content, "utf-8", errors="strict")[0])
    except UnicodeDecodeError:
        raise _damaged(path, "it is not text") from None
    except ValidationError as error:
        _refuse_newer(path, _stated_format(content))
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise _damaged(path, f"{where}: {first['msg']}" if where else first["msg"]) from None
    _refuse_newer(path, record.format)
    return record


def _stated_format(content: bytes) -> int:
    try:
        return int(json.loads(content)["format"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return FORMAT


def _refuse_newer(path: Path | str, stated: int) -> None:
    if stated > FORMAT:
        raise UsageError(
            f"{path} has format {stated}, and this ci-evals reads up to {FORMAT}. Upgrade ci-evals."
        )


def _damaged(path: Path | str, cause: str) -> UsageError:
    lost = (
        "its folder to run that trial"
        if Path(path).name == ATTEMPT_FILE
        else "it to grade that trial"
    )
    return UsageError(f"{path} is damaged ({cause}). Restore it from git, or delete {lost} again.")
