"""The store: trials found by fingerprint, whatever their eval or experiment is called now."""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_evals.model.trial import Attempt, Grade, History
from ci_evals.store.index import Index, index_of, subfolders
from ci_evals.store.layout import (
    ATTACHMENTS,
    ATTEMPT_FILE,
    FINGERPRINT,
    cell_folder_of,
    grade_file,
    trial_folder,
)
from ci_evals.store.records import encode, read_histories
from ci_evals.store.writing import write_folder


class Store:
    """Writes to `root`, and reads the union of `root` and `also`."""

    def __init__(self, root: Path, also: Sequence[Path] = ()) -> None:
        self.root = root
        self.roots = list(dict.fromkeys([root, *also]))
        self._lock = threading.Lock()
        self._index: Index | None = None

    def writing_to(self, root: Path) -> "Store":
        return Store(root, self.roots)

    def reading_also(self, root: Path) -> "Store":
        return Store(self.root, [*self.roots, root])

    def histories(self, fingerprint: str) -> list[History]:
        """Every attempt with this fingerprint, earliest first."""
        return read_histories(self.trial_folders(fingerprint))

    def fingerprints_in(self, cell: str) -> set[str]:
        """The fingerprints under which a cell of this name has ever been stored."""
        names = (name for root in self.roots for name in subfolders(f"{root}/{cell}"))
        return set(filter(FINGERPRINT.fullmatch, names))

    def attachment(self, attempt: Attempt, name: str) -> Path | None:
        for folder in self.trial_folders(attempt.fingerprint):
            if folder.endswith(f"/{attempt.id}") and Path(folder, name).is_file():
                return Path(folder, name)
        return None

    def add(self, attempt: Attempt, files: Mapping[str, bytes]) -> None:
        write_folder(self.place_of(attempt), {ATTEMPT_FILE: encode(attempt), **files})
        self.watch(cell_folder_of(attempt), attempt.fingerprint)

    def place_of(self, attempt: Attempt) -> str:
        """Where it is written."""
        return f"{self.root}/{trial_folder(attempt)}"

    def watch(self, cell: str, fingerprint: str) -> None:
        """Finds trials there from now on, even if another process writes them."""
        folder, folders = f"{self.root}/{cell}/{fingerprint}", self.index().folders
        with self._lock:
            if folder not in folders[fingerprint]:
                folders[fingerprint].append(folder)

    def add_grade(self, attempt: Attempt, grade: Grade) -> None:
        files = {grade_file(grade): encode(grade)}
        if not os.path.isdir(self.place_of(attempt)):
            # A bundle is whole in itself, so a regraded attempt goes into it too.
            paths = (self.attachment(attempt, name) for name in (ATTEMPT_FILE, *ATTACHMENTS))
            files |= {path.name: path.read_bytes() for path in paths if path}
        self.add(attempt, files)

    def folders(self, fingerprint: str) -> list[str]:
        """Wherever trials with this fingerprint are kept."""
        return list(self.index().folders.get(fingerprint, ()))

    def trial_folders(self, fingerprint: str) -> list[str]:
        return [f"{at}/{name}" for at in self.folders(fingerprint) for name in subfolders(at)]

    def index(self) -> Index:
        with self._lock:
            self._index = self._index or index_of(self.roots)
            return self._index
