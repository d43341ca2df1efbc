"""Trials in a folder on disk, such as results/ or a bundle. Each is a folder of its own."""

import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ci_evals.errors import UsageError
from ci_evals.model.trial import Attempt, Grade, History
from ci_evals.store.layout import (
    ATTEMPT_FILE,
    FINGERPRINT,
    GRADE_FILE,
    PACKS_FOLDER,
    cell_folder_of,
    imports_folder,
    is_trial_file,
    trial_folder,
)
from ci_evals.store.records import Imported, read_record
from ci_evals.store.writing import write_folder

# The folders that hold each fingerprint's trials. They are strings, since `Path` would double the
# time that a large store takes.
_Index = dict[str, list[str]]


class Folder:
    """A folder of trials, which other processes may be writing to as well."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._lock = threading.Lock()
        self._index: _Index | None = None

    def fingerprints(self) -> list[str]:
        return list(self._indexed())

    def trials(self, fingerprint: str) -> Iterator[tuple[str, list[str]]]:
        """The folder of each of a fingerprint's trials, with the names of its files."""
        for place in self._folders(fingerprint):
            for folder in (f"{place}/{name}" for name in _subfolders(place)):
                # Git leaves a trial's folder behind if a file of the desktop's is in it.
                if names := sorted(filter(is_trial_file, os.listdir(folder))):
                    yield folder, names

    def histories(self, fingerprint: str) -> Iterator[History]:
        for folder, names in self.trials(fingerprint):
            paths = (f"{folder}/{name}" for name in filter(GRADE_FILE.fullmatch, names))
            grades = tuple(read_record(Grade, path) for path in paths)
            yield History(read_record(Attempt, f"{folder}/{ATTEMPT_FILE}"), grades)

    def versions(self, cell_folder: str) -> Iterator[tuple[str, str]]:
        """The fingerprints that a cell has trials under, each with the id of its latest."""
        folder = f"{self.root}/{cell_folder}"
        for name in filter(FINGERPRINT.fullmatch, _subfolders(folder)):
            yield name, max(_subfolders(f"{folder}/{name}"), default="")

    def read(self, attempt: Attempt, name: str) -> bytes | None:
        for folder in self._folders(attempt.fingerprint):
            with suppress(FileNotFoundError, IsADirectoryError):
                return Path(folder, attempt.id, name).read_bytes()
        return None

    def imported(self, variant: str) -> Iterator[Imported]:
        for path in sorted((self.root / imports_folder(variant)).glob("imported-*.json")):
            yield read_record(Imported, path)

    def holds(self, attempt: Attempt) -> bool:
        return os.path.isdir(f"{self.root}/{trial_folder(attempt)}")

    def add(self, attempt: Attempt, files: Mapping[str, bytes]) -> list[str]:
        """Writes those of an attempt's files that are new, and returns their names."""
        folder = f"{self.root}/{trial_folder(attempt)}"
        held = os.listdir(folder) if os.path.isdir(folder) else []
        if new := {name: content for name, content in files.items() if name not in held}:
            write_folder(folder, new)
        self.watch(cell_folder_of(attempt), attempt.fingerprint)
        return list(new)

    def remove(self, attempt: Attempt) -> None:
        for trial in (Path(each, attempt.id) for each in self._folders(attempt.fingerprint)):
            if trial.is_dir():
                # Hidden first, since half a trial would read as a damaged one.
                shutil.rmtree(trial.rename(trial.with_name(f".partial-{trial.name}")))
                with suppress(OSError):
                    for parent in trial.relative_to(self.root).parents[:-1]:
                        (self.root / parent).rmdir()

    def watch(self, cell_folder: str, fingerprint: str) -> None:
        """Adds a cell's folder to the index, so that trials of other processes are found too."""
        folder, index = f"{self.root}/{cell_folder}/{fingerprint}", self._indexed()
        with self._lock:
            if folder not in index[fingerprint]:
                index[fingerprint].append(folder)

    def _folders(self, fingerprint: str) -> list[str]:
        return list(self._indexed().get(fingerprint, ()))

    def _indexed(self) -> _Index:
        with self._lock:
            if self._index is None:
                self._index = _index_of(self.root)
            return self._index


def _index_of(root: Path) -> _Index:
    if (root / PACKS_FOLDER).is_dir():
        raise UsageError(
            f"{root} is a copy of a results branch, which can only be read as a branch. Name that "
            "branch as `branch` under [publish] in ci-evals.toml, and remove the copy."
        )
    index: _Index = defaultdict(list)
    unlisted = [str(root)]
    # The list grows as the loop goes down the tree.
    for folder in unlisted:
        for name in _subfolders(folder):
            found = index[name] if FINGERPRINT.fullmatch(name) else unlisted
            found.append(f"{folder}/{name}")
    return index


def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(
                e.name for e in entries if e.is_dir(follow_symlinks=False) and e.name[0] != "."
            )
    except (FileNotFoundError, NotADirectoryError):
        return []
