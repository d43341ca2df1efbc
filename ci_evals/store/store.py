"""The store: trials found by fingerprint, whatever their eval or experiment is called now."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from ci_evals.model.trial import Attempt, Grade, History
from ci_evals.store.layout import ATTACHMENTS, ATTEMPT_FILE, FINGERPRINT, grade_file, trial_folder
from ci_evals.store.records import encode, read_history, write_folder


class Store:
    """Writes to `root`, and reads the union of `root` and `also`."""

    def __init__(self, root: Path, also: Sequence[Path] = ()) -> None:
        self.root = root
        self.roots = list(dict.fromkeys([root, *also]))
        self._lock = threading.Lock()
        self._index: dict[str, list[str]] | None = None

    def writing_to(self, root: Path) -> "Store":
        return Store(root, self.roots)

    def reading_also(self, root: Path) -> "Store":
        return Store(self.root, [*self.roots, root])

    def histories(self, fingerprint: str) -> list[History]:
        """Every attempt with this fingerprint, earliest first."""
        found: dict[str, History] = {}
        for folder in self._trial_folders(fingerprint):
            history = read_history(folder)
            if seen := found.get(history.attempt.id):
                grades = {grade.id: grade for grade in (*seen.grades, *history.grades)}
                history = History(seen.attempt, tuple(grades.values()))
            found[history.attempt.id] = history
        return sorted(found.values(), key=lambda each: (each.attempt.started_at, each.attempt.id))

    def fingerprints_in(self, cell: PurePosixPath) -> set[str]:
        """The fingerprints under which a cell of this name has ever been stored."""
        names = (name for root in self.roots for name in _subfolders(str(root / cell)))
        return set(filter(FINGERPRINT.fullmatch, names))

    def attachment(self, attempt: Attempt, name: str) -> Path | None:
        for folder in self._trial_folders(attempt.fingerprint):
            if folder.endswith(f"/{attempt.id}") and Path(folder, name).is_file():
                return Path(folder, name)
        return None

    def add(self, attempt: Attempt, files: Mapping[str, bytes]) -> None:
        folder = trial_folder(attempt)
        write_folder(self.root / folder, {ATTEMPT_FILE: encode(attempt), **files})
        self.watch(folder.parent.parent, attempt.fingerprint)

    def watch(self, cell: PurePosixPath, fingerprint: str) -> None:
        """Finds trials there from now on, even if another process writes them."""
        folder = str(self.root / cell / fingerprint)
        known = self._folders()[fingerprint]
        with self._lock:
            if folder not in known:
                known.append(folder)

    def add_grade(self, attempt: Attempt, grade: Grade) -> None:
        files = {grade_file(grade): encode(grade)}
        if not (self.root / trial_folder(attempt)).is_dir():
            # A bundle is whole in itself, so a regraded attempt goes into it too.
            paths = (self.attachment(attempt, name) for name in (ATTEMPT_FILE, *ATTACHMENTS))
            files |= {path.name: path.read_bytes() for path in paths if path}
        self.add(attempt, files)

    def folders(self, fingerprint: str) -> list[str]:
        """Wherever trials with this fingerprint are kept."""
        return list(self._folders().get(fingerprint, ()))

    def _trial_folders(self, fingerprint: str) -> Iterator[str]:
        return (f"{at}/{name}" for at in self.folders(fingerprint) for name in _subfolders(at))

    def _folders(self) -> dict[str, list[str]]:
        with self._lock:
            if self._index is None:
                self._index = defaultdict(list)
                pending = [str(root) for root in self.roots]
                while pending:
                    folder = pending.pop()
                    for name in _subfolders(folder):
                        found = self._index[name] if FINGERPRINT.fullmatch(name) else pending
                        found.append(f"{folder}/{name}")
            return self._index


def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(
                entry.name
                for entry in entries
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".")
            )
    except (FileNotFoundError, NotADirectoryError):
        return []
