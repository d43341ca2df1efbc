"""Reading and writing one record."""

import json
import os
import secrets
import shutil
from codecs import BOM_UTF8
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from ci_evals.errors import StoreError, UsageError
from ci_evals.model.trial import FORMAT, Attempt, Grade, History, Versioned
from ci_evals.store.layout import ATTEMPT_FILE, GRADE_FILE

Stored = TypeVar("Stored", bound=Versioned)


def encode(record: Attempt | Grade) -> bytes:
    return record.model_dump_json(indent=1).encode() + b"\n"


def read_history(folder: Path | str) -> History:
    # Paths are strings here, since `Path` would double the time that a large store takes.
    names = sorted(name for name in os.listdir(folder) if GRADE_FILE.fullmatch(name))
    grades = tuple(read_record(Grade, f"{folder}/{name}") for name in names)
    return History(read_record(Attempt, f"{folder}/{ATTEMPT_FILE}"), grades)


def read_record(kind: type[Stored], path: Path | str) -> Stored:
    """An unreadable record stops the command: skipping it would mean paying for it again."""
    try:
        with open(path, "rb", buffering=0) as file:
            content = file.read()
    except OSError as error:
        raise _damaged(path, error.strerror or str(error)) from None
    try:
        record = kind.model_validate_json(content.removeprefix(BOM_UTF8))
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


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Adds the `files` that `folder` lacks. A reader sees each new folder or file whole or not."""
    staging = folder.with_name(f".partial-{secrets.token_hex(4)}")
    try:
        staging.mkdir(parents=True)
        for name, content in files.items():
            with (staging / name).open("wb") as file:
                file.write(content)
        try:
            staging.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
            for name in files:
                if not (folder / name).exists():
                    (staging / name).rename(folder / name)
    except OSError as error:
        raise StoreError(
            f"Could not write {folder}: {error.strerror}. Trials saved earlier are intact; "
            "mend that and run the command again."
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def replace_file(path: Path, content: str) -> None:
    """Leaves the old file in place if the new one can't be written in full."""
    staging = path.with_name(f".partial-{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or (path.exists() and not path.is_file()):
            # Such as /dev/stdout, which a rename would replace.
            path.write_text(content, encoding="utf-8")
            return
        staging.write_text(content, encoding="utf-8")
        staging.replace(path)
    except OSError as error:
        if staging.exists():
            staging.unlink()
        raise StoreError(f"Could not write {path}: {error.strerror}.") from None
