"""Trials in a commit of a results branch, read from git's objects with nothing unpacked."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

from pydantic import ValidationError

from ci_evals.errors import PublishError, UnreadableRecord
from ci_evals.git.objects import Objects
from ci_evals.git.repository import CommandError
from ci_evals.model.trial import Attempt, Grade, History
from ci_evals.store import packs
from ci_evals.store.imported import Imported
from ci_evals.store.layout import (
    ATTEMPT_FILE,
    FINGERPRINT,
    GRADE_FILE,
    IMPORTED_FILE,
    MARKS_FOLDER,
    PACKS_FOLDER,
    grade_file,
    imports_folder,
    is_of_a_trial,
    is_record,
)
from ci_evals.store.packs import INDEX_SUFFIX, PACK_SUFFIX, Entry, Index, PackedTrial, TrialFiles
from ci_evals.store.records import Stored, damaged, first_mistake, parse_record

# A job with little work gets only what it asks for. After that, each request also gets what is
# likely to follow: the newest version of each cell, then those that replay uses, and then all.
_SINGLE_REQUESTS = 2
_VERSIONS_AT_ONCE = (1, 5, None)


class Part(NamedTuple):
    """The trials of one cell under one fingerprint: a line of a pack, or a folder of format 1."""

    entry: Entry
    path: str
    """The path of the pack or the folder, in results/."""
    folders: tuple[PackedTrial, ...] = ()
    """In format 1, its trials, whose records are all among their files."""


class Published:
    """The store in the tree `tree`, which is the folder `folder` of the branch `branch`.

    `bulk` has the blobs that packs name, which are not on the branch.
    """

    def __init__(
        self, objects: Objects, bulk: Objects, tree: str, folder: str, branch: str
    ) -> None:
        self.objects, self.tree, self.folder, self.branch = objects, tree, folder, branch
        self._bulk = bulk
        self._fetched: set[str] = set()
        self._requests = 0
        self._packs: dict[str, bytes] = {}
        self._lock = threading.RLock()

    @cached_property
    def files(self) -> dict[str, str]:
        """The blob of each file, by its path in results/."""
        found = {}
        for name, blob in self.objects.entries(self.tree, recursive=False).items():
            if not name.endswith("/"):
                found[name] = blob
            elif name != f"{MARKS_FOLDER}/":
                found |= {name + path: each for path, each in self.objects.entries(blob).items()}
        return found

    @cached_property
    def parts(self) -> dict[str, list[Part]]:
        """The parts of each fingerprint."""
        found = defaultdict(list)
        for part in (*self._lines(), *self._folders()):
            found[part.entry.fingerprint].append(part)
        return dict(found)

    def histories(self, fingerprint: str) -> list[History]:
        parts = self.parts.get(fingerprint, ())
        return [self.history(part, trial) for part in parts for trial in self.trials(part)]

    def versions(self, cell_folder: str) -> list[tuple[str, str]]:
        return [(e.entry.fingerprint, e.entry.latest) for e in self._cells.get(cell_folder, ())]

    def read(self, attempt: Attempt, name: str) -> bytes | None:
        for part, trial in self._copies(attempt):
            if name in trial.files:
                return self._blob(self._holder(part), trial.files[name])
            if name == ATTEMPT_FILE and trial.attempt:
                return packs.records_in(self._member(part))[trial.id][name]
        return None

    def fetch(self, attempts: Collection[Attempt], names: Collection[str]) -> None:
        self.fetch_files((copy for each in attempts for copy in self._copies(each)), names)

    def imported(self, variant: str) -> list[Imported]:
        paths = sorted(self._imports.get(imports_folder(variant), ()))
        return [self.record(Imported, path) for path in paths]

    def record(self, kind: type[Stored], path: str) -> Stored:
        """The record that is a file of the branch."""
        return self._parsed(kind, self.objects, self.files.get(path), path)

    def trials(self, part: Part) -> tuple[PackedTrial, ...]:
        self._fetch_records(part)
        return part.folders or self.read_trials(part)

    def read_trials(self, part: Part) -> tuple[PackedTrial, ...]:
        """The trials of a pack's line, without looking at any other pack."""
        try:
            line = packs.read_line(self._member(part))
        except ValueError as error:
            raise self._damaged(part.path, error) from None
        if line.fingerprint != part.entry.fingerprint:
            raise self._damaged(part.path, ValueError("it doesn't match its index"))
        return line.trials

    def history(self, part: Part, trial: PackedTrial) -> History:
        if trial.attempt and not part.entry.large_records:
            return History(trial.attempt, trial.grades)

        def large(kind: type[Stored], name: str) -> Stored:
            path = f"{part.path}/{trial.id}/{name}" if part.folders else part.path
            return self._parsed(kind, self._holder(part), trial.files.get(name), path)

        grades = (large(Grade, name) for name in sorted(filter(GRADE_FILE.fullmatch, trial.files)))
        return History(trial.attempt or large(Attempt, ATTEMPT_FILE), (*trial.grades, *grades))

    def record_names(self, fingerprint: str) -> set[tuple[str, str]]:
        """The sound records of a fingerprint, each as the id of its trial and its file's name."""
        found = set()
        for part in self.parts.get(fingerprint, ()):
            with suppress(UnreadableRecord):
                for each in (self.history(part, trial) for trial in self.trials(part)):
                    names = (ATTEMPT_FILE, *map(grade_file, each.grades))
                    found |= {(each.attempt.id, name) for name in names}
        return found

    def fetch_files(
        self, trials: Iterable[tuple[Part, PackedTrial]], names: Collection[str]
    ) -> None:
        wanted: dict[Objects, list[str]] = defaultdict(list)
        for part, trial in trials:
            wanted[self._holder(part)] += [trial.files[e] for e in names if e in trial.files]
        with self._fetching():
            for objects, blobs in wanted.items():
                objects.fetch(blobs)

    def unpacked(self, part: Part, trial: PackedTrial) -> TrialFiles:
        """A trial's files. One that the remote no longer has is left out."""
        files = {} if part.folders else packs.records_in(self._member(part))[trial.id]
        for name in trial.files:
            if (content := self._blob(self._holder(part), trial.files[name])) is not None:
                files[name] = content
        return TrialFiles(self.history(part, trial).attempt, files)

    def pack(self, path: str) -> bytes:
        if path not in self._packs:
            blob = self.files.get(path)
            self._packs[path] = (blob and self._blob(self.objects, blob)) or b""
        return self._packs[path]

    @cached_property
    def _cells(self) -> dict[str, list[Part]]:
        """The parts of each cell's folder, the newest first."""
        found = defaultdict(list)
        every = (part for parts in self.parts.values() for part in parts)
        for part in sorted(every, key=lambda each: each.entry.latest, reverse=True):
            found[part.entry.cell].append(part)
        return dict(found)

    @cached_property
    def _imports(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.files:
            folder, _, name = path.partition("/")
            if IMPORTED_FILE.fullmatch(name):
                found[folder].append(path)
        with self._fetching():
            self.objects.fetch(self.files[path] for paths in found.values() for path in paths)
        return dict(found)

    def _lines(self) -> Iterator[Part]:
        own = [path for path in self.files if path.startswith(f"{PACKS_FOLDER}/")]
        indexes = [path for path in own if path.endswith(INDEX_SUFFIX)]
        with self._fetching():
            self.objects.fetch(self.files[path] for path in indexes)
        names = {e.removesuffix(INDEX_SUFFIX) for e in indexes}
        names |= {e.removesuffix(PACK_SUFFIX) for e in own if e.endswith(PACK_SUFFIX)}
        for name in sorted(names):
            path = name + PACK_SUFFIX
            yield from (Part(entry, path) for entry in self._index(name).entries)

    def _index(self, name: str) -> Index:
        try:
            return self.record(Index, name + INDEX_SUFFIX)
        except UnreadableRecord as problem:
            if problem.newer:
                raise
        try:
            return packs.index_of(self.pack(name + PACK_SUFFIX))
        except ValueError as error:
            # Nothing says whose trials these were, so any work may need them.
            raise self._damaged(name + PACK_SUFFIX, error) from None

    def _folders(self) -> Iterator[Part]:
        found: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
        for path, blob in self.files.items():
            if path.count("/") >= 3:
                place, trial, name = path.rsplit("/", 2)
                if is_of_a_trial(name) and not trial.startswith("."):
                    found[place][trial][name] = blob
        for place, trials in found.items():
            cell, _, fingerprint = place.rpartition("/")
            if FINGERPRINT.fullmatch(fingerprint):
                records = (b for own in trials.values() for n, b in own.items() if is_record(n))
                entry = Entry(fingerprint, cell, max(trials), 0, 0, tuple(records))
                folders = (PackedTrial.model_construct(id=k, files=v) for k, v in trials.items())
                yield Part(entry, place, tuple(folders))

    def _fetch_records(self, part: Part) -> None:
        """Makes sure that a part's records have been fetched."""
        if self._fetched.issuperset(self._blobs_of(part)):
            return
        with self._lock, self._fetching():
            self._requests += 1
            wanted = [part]
            for count in _VERSIONS_AT_ONCE if self._requests > _SINGLE_REQUESTS else ():
                wanted = [each for own in self._cells.values() for each in _newest(own, count)]
                if part in _newest(self._cells[part.entry.cell], count):
                    break
            packed = [each for each in wanted if not each.folders]
            large = [blob for each in packed for blob in each.entry.large_records]
            blobs = {blob for each in wanted for blob in self._blobs_of(each)} - self._fetched
            if self._bulk is not self.objects:
                self._bulk.fetch(large)
            self.objects.fetch(blobs)
            self._fetched |= blobs

    def _blobs_of(self, part: Part) -> tuple[str, ...]:
        pack = self.files.get(part.path)
        return (pack, *part.entry.large_records) if pack else part.entry.large_records

    def _copies(self, attempt: Attempt) -> Iterator[tuple[Part, PackedTrial]]:
        for part in self.parts.get(attempt.fingerprint, ()):
            yield from ((part, each) for each in self.trials(part) if each.id == attempt.id)

    def _member(self, part: Part) -> bytes:
        return self.pack(part.path)[part.entry.start : part.entry.end]

    def _holder(self, part: Part) -> Objects:
        return self.objects if part.folders else self._bulk

    def _parsed(self, kind: type[Stored], holder: Objects, blob: str | None, path: str) -> Stored:
        content = self._blob(holder, blob) if blob else None
        if content is None:
            raise self._damaged(path, ValueError("a record is missing"))
        return parse_record(kind, content, f"{self.folder}/{path}", self.branch)

    def _blob(self, holder: Objects, blob: str) -> bytes | None:
        with self._fetching():
            return holder.blob(blob)

    def _damaged(self, path: str, error: ValueError) -> UnreadableRecord:
        cause = first_mistake(error) if isinstance(error, ValidationError) else str(error)
        return damaged(f"{self.folder}/{path}", cause, self.branch)

    @contextmanager
    def _fetching(self) -> Iterator[None]:
        try:
            yield
        except CommandError as error:
            raise PublishError(
                f"Could not fetch the results of `{self.branch}`: {error}\nRun the command again."
            ) from None


def _newest(parts: list[Part], count: int | None) -> list[Part]:
    """Those of a cell's parts that are of its `count` newest fingerprints."""
    names = set(list(dict.fromkeys(each.entry.fingerprint for each in parts))[:count])
    return [each for each in parts if each.entry.fingerprint in names]
