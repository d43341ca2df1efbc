"""The store: trials found by fingerprint, whatever their eval or experiment is called now."""

import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ci_evals.model.cell import Cell
from ci_evals.model.digest import digest
from ci_evals.model.trial import Attempt, Grade, History
from ci_evals.store.imported import Imported, ImportedRow, read_imported, write_imported
from ci_evals.store.layout import (
    ATTACHMENTS,
    ATTEMPT_FILE,
    FINGERPRINT,
    cell_folder_of,
    folder_of,
    grade_file,
    trial_folder,
)
from ci_evals.store.records import encode, read_histories
from ci_evals.store.writing import write_folder

# The folders that hold each fingerprint's trials. They are strings, since there are very many.
_Index = dict[str, list[str]]


class Store:
    """Stored trials. It writes to the folder `root`, and reads the union of that and `also`.

    Callers get records and bytes, and never a path, so only this package knows the layout.
    """

    def __init__(self, root: Path, also: Sequence[Path] = ()) -> None:
        self._root = root
        self._roots = list(dict.fromkeys([root, *also]))
        self._lock = threading.Lock()
        self._index: _Index | None = None

    @property
    def identity(self) -> str:
        """A name that is the same in every process that writes to the same place."""
        return digest(str(self._root.resolve()))

    def writing_to(self, root: Path) -> "Store":
        return Store(root, self._roots)

    def reading_also(self, root: Path) -> "Store":
        return Store(self._root, [*self._roots, root])

    def histories(self, fingerprint: str) -> list[History]:
        """Every attempt with this fingerprint, earliest first."""
        return read_histories(self._trial_folders(fingerprint))

    def versions(self, cell: Cell) -> list[str]:
        """The fingerprints that a cell of this name has had trials under, the newest first."""
        latest: dict[str, str] = {}
        for folder in (f"{root}/{folder_of(cell)}" for root in self._roots):
            for name in filter(FINGERPRINT.fullmatch, _subfolders(folder)):
                # An attempt's id starts with its time.
                latest[name] = max([latest.get(name, ""), *_subfolders(f"{folder}/{name}")])
        return sorted(latest, key=lambda name: (latest[name], name), reverse=True)

    def read(self, attempt: Attempt, name: str) -> bytes | None:
        """The content of one of an attempt's files, or None if it has no such file."""
        for folder in self._folders(attempt.fingerprint):
            with suppress(FileNotFoundError, IsADirectoryError):
                return Path(folder, attempt.id, name).read_bytes()
        return None

    def add(self, attempt: Attempt, files: Mapping[str, bytes]) -> list[str]:
        """Writes an attempt with its files, and returns the names of those that were new."""
        folder = self._place_of(attempt)
        held = os.listdir(folder) if os.path.isdir(folder) else []
        whole = {ATTEMPT_FILE: encode(attempt), **files}
        new = {name: content for name, content in whole.items() if name not in held}
        if new:
            write_folder(folder, new)
        self._watch(cell_folder_of(attempt), attempt.fingerprint)
        return list(new)

    def add_grade(self, attempt: Attempt, grade: Grade) -> None:
        files = {grade_file(grade): encode(grade)}
        if not os.path.isdir(self._place_of(attempt)):
            # A bundle is whole in itself, so a regraded attempt goes into it too.
            found = {name: self.read(attempt, name) for name in (ATTEMPT_FILE, *ATTACHMENTS)}
            files |= {name: content for name, content in found.items() if content is not None}
        self.add(attempt, files)

    def watch(self, cell: Cell, fingerprint: str) -> None:
        """Finds the cell's trials from now on even if another process writes them."""
        self._watch(folder_of(cell), fingerprint)

    def own_attempts(self, except_of: Iterable[str]) -> list[Attempt]:
        """The attempts in the folder that it writes to, less those of some fingerprints."""
        index = _index_of([self._root])
        folders = (each for name in index.keys() - set(except_of) for each in index[name])
        trials = (f"{folder}/{name}" for folder in folders for name in _subfolders(folder))
        return [each.attempt for each in read_histories(trials)]

    def remove(self, attempt: Attempt) -> None:
        """Deletes a trial from the folder that the store writes to."""
        for trial in (Path(each, attempt.id) for each in self._folders(attempt.fingerprint)):
            if trial.is_relative_to(self._root) and trial.is_dir():
                # Hidden first, since half a trial would read as a damaged one.
                shutil.rmtree(trial.rename(trial.with_name(f".partial-{trial.name}")))
                with suppress(OSError):
                    for parent in trial.relative_to(self._root).parents[:-1]:
                        (self._root / parent).rmdir()

    def imported(self, variant: str) -> dict[str, ImportedRow]:
        """Another tool's newest results for a variant, by eval."""
        return read_imported(self._roots, variant)

    def add_imported(self, record: Imported) -> None:
        write_imported(self._root, record)

    def _place_of(self, attempt: Attempt) -> str:
        return f"{self._root}/{trial_folder(attempt)}"

    def _watch(self, cell_folder: str, fingerprint: str) -> None:
        folder, index = f"{self._root}/{cell_folder}/{fingerprint}", self._indexed()
        with self._lock:
            if folder not in index[fingerprint]:
                index[fingerprint].append(folder)

    def _folders(self, fingerprint: str) -> list[str]:
        return list(self._indexed().get(fingerprint, ()))

    def _trial_folders(self, fingerprint: str) -> list[str]:
        return [f"{at}/{name}" for at in self._folders(fingerprint) for name in _subfolders(at)]

    def _indexed(self) -> _Index:
        with self._lock:
            if self._index is None:
                self._index = _index_of(self._roots)
            return self._index


def _index_of(roots: Iterable[Path]) -> _Index:
    index: _Index = defaultdict(list)
    unlisted = [str(root) for root in roots]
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
