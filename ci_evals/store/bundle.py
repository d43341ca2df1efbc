"""Adding bundles to the store. A bundle comes from a job that ran untrusted code."""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from ci_evals.errors import UsageError
from ci_evals.model.trial import Attempt, History
from ci_evals.store.layout import ATTACHMENTS, ATTEMPT_FILE, GRADE_FILE, grade_file, trial_folder
from ci_evals.store.records import read_history
from ci_evals.store.store import Store

LARGEST_RECORD = 8 << 20
# GitHub refuses a push with a file of over 100 MB.
LARGEST_ATTACHMENT = 96 << 20
_DEEPEST_EVAL = 16


@dataclass
class Intake:
    added: int = 0
    """The trials that the store lacked, or lacked a grade of."""
    earliest: datetime | None = None
    """When the first attempt that was new to the store began."""
    refused: list[str] = field(default_factory=list)


def add_bundle(
    store: Store, bundle: Path, intake: Intake, wanted: Callable[[Attempt], bool] | None = None
) -> None:
    """Copies the bundle's sound trials. One bad trial doesn't cost the others."""
    for folder in _trial_folders(bundle, intake):
        try:
            names = _checked_names(folder)
            history = read_history(folder)
            _check_records(folder, names, history)
        except UsageError as problem:
            intake.refused.append(str(problem))
            continue
        if wanted and not wanted(history.attempt):
            continue
        target = store.root / trial_folder(history.attempt)
        new = [name for name in names if not (target / name).exists()]
        if new:
            store.add(history.attempt, {name: (folder / name).read_bytes() for name in new})
            intake.added += 1
        if ATTEMPT_FILE in new:
            started = history.attempt.started_at
            intake.earliest = min(intake.earliest or started, started)


def _trial_folders(bundle: Path, intake: Intake) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(bundle):
        links = [name for name in subfolders if Path(folder, name).is_symlink()]
        intake.refused += [f"{Path(folder, name)} is a link." for name in links]
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".partial-"))
        if ATTEMPT_FILE in files:
            yield Path(folder)


def _checked_names(folder: Path) -> list[str]:
    """The files that belong to a trial. Any other is left behind."""
    names = []
    for name in sorted(os.listdir(folder)):
        is_record = name == ATTEMPT_FILE or GRADE_FILE.fullmatch(name)
        if not is_record and name not in ATTACHMENTS:
            continue
        status = (folder / name).lstat()
        if not stat.S_ISREG(status.st_mode):
            raise UsageError(f"{folder / name} is not a regular file.")
        limit = LARGEST_RECORD if is_record else LARGEST_ATTACHMENT
        if status.st_size > limit:
            raise UsageError(f"{folder / name} is larger than {limit >> 20} MB.")
        names.append(name)
    return names


def _check_records(folder: Path, names: list[str], history: History) -> None:
    if history.attempt.eval.count("/") > _DEEPEST_EVAL:
        raise UsageError(f"{folder} names an eval that is over {_DEEPEST_EVAL} folders deep.")
    if any(grade_file(grade) not in names for grade in history.grades):
        raise UsageError(f"{folder} holds a grade under another grade's name.")
