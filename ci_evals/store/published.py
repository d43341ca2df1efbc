"""Reading the trials on a results branch straight from git's objects, with no checkout."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

from pydantic import ValidationError

from ci_evals.errors import PublishError, UnreadableRecord
from ci_evals.git.remote import Objects
from ci_evals.git.repository import CommandError
from ci_evals.model.trial import Attempt, Grade, History
from ci_evals.store import packs
from ci_evals.store.layout import (
    ATTEMPT_FILE,
    FINGERPRINT,
    GRADE_FILE,
    IMPORTED_FILE,
    MARKERS_FOLDER,
    PACKS_FOLDER,
    grade_file,
    imports_folder,
    is_record,
    is_trial_file,
)
from ci_evals.store.packs import INDEX_SUFFIX, PACK_SUFFIX, Index, IndexEntry, PackedTrial
from ci_evals.store.records import Imported, Stored, damaged, first_error, parse_record

# A job with little work gets only what it asks for. After that, each request also gets what is
# likely to follow: the newest version of each cell, then those that replay uses, and then all.
_SINGLE_REQUESTS = 2
_VERSIONS_AT_ONCE = (1, 5, None)


class TrialGroup(NamedTuple):
    """The trials of one cell under one fingerprint: a line of a pack, or a folder of format 1."""

    entry: IndexEntry
    path: str
    """The path of the pack or the folder, in results/."""
    folders: tuple[PackedTrial, ...] = ()
    """In format 1, its trials, whose records are all among their files."""


class Published:
    """The trials in one commit of `branch`. `tree` is git's id of its results folder, `folder`.

    `attachments` has the blobs that packs name, which are not on the branch.
    """

    def __init__(
        self, objects: Objects, attachments: Objects, tree: str, folder: str, branch: str
    ) -> None:
        self.objects, self.tree, self.folder, self.branch = objects, tree, folder, branch
        self._attachments = attachments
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
            elif name != f"{MARKERS_FOLDER}/":
                found |= {name + path: each for path, each in self.objects.entries(blob).items()}
        return found

    @cached_property
    def pack_paths(self) -> list[str]:
        """The path of each pack, even of one that is missing and has only its index."""
        own = (each for each in self.files if each.startswith(f"{PACKS_FOLDER}/"))
        named = (each.replace(INDEX_SUFFIX, PACK_SUFFIX) for each in own)
        return sorted({each for each in named if each.endswith(PACK_SUFFIX)})

    @cached_property
    def groups(self) -> dict[str, list[TrialGroup]]:
        """The groups of trials, by fingerprint."""
        found = defaultdict(list)
        for group in (*self._packed_groups(), *self._folder_groups()):
            found[group.entry.fingerprint].append(group)
        return dict(found)

    def histories(self, fingerprint: str) -> list[History]:
        groups = self.groups.get(fingerprint, ())
        return [self.history(group, trial) for group in groups for trial in self.trials(group)]

    def versions(self, cell_folder: str) -> list[tuple[str, str]]:
        return [(e.entry.fingerprint, e.entry.latest) for e in self._by_cell.get(cell_folder, ())]

    def read(self, attempt: Attempt, name: str) -> bytes | None:
        for group, trial in self._copies(attempt):
            if name in trial.files:
                return self._blob(self._objects_for(group), trial.files[name])
            if name == ATTEMPT_FILE and trial.attempt:
                return packs.records_in(self._line_bytes(group))[trial.id][name]
        return None

    def fetch(self, attempts: Collection[Attempt], names: Collection[str]) -> None:
        self.fetch_files((copy for each in attempts for copy in self._copies(each)), names)

    def imported(self, variant: str) -> list[Imported]:
        paths = sorted(self._imports.get(imports_folder(variant), ()))
        return [self._parsed(Imported, self.objects, self.files[path], path) for path in paths]

    def stored_index(self, pack: str) -> Index | None:
        """A pack's index, or None if that is missing or damaged."""
        path = packs.index_path(pack)
        try:
            return self._parsed(Index, self.objects, self.files.get(path), path)
        except UnreadableRecord as problem:
            if problem.newer:
                raise
            return None

    def trials(self, group: TrialGroup) -> tuple[PackedTrial, ...]:
        self._fetch_records(group)
        return group.folders or self.read_trials(group)

    def read_trials(self, group: TrialGroup) -> tuple[PackedTrial, ...]:
        """The trials of a pack's line, without looking at any other pack."""
        try:
            line = packs.read_line(self._line_bytes(group))
        except ValueError as error:
            raise self._damaged(group.path, error) from None
        if line.fingerprint != group.entry.fingerprint:
            raise self._damaged(group.path, ValueError("it doesn't match its index"))
        return line.trials

    def history(self, group: TrialGroup, trial: PackedTrial) -> History:
        if trial.attempt and not group.entry.large_records:
            return History(trial.attempt, trial.grades)

        def large(kind: type[Stored], name: str) -> Stored:
            path = f"{group.path}/{trial.id}/{name}" if group.folders else group.path
            return self._parsed(kind, self._objects_for(group), trial.files.get(name), path)

        grades = (large(Grade, name) for name in sorted(filter(GRADE_FILE.fullmatch, trial.files)))
        return History(trial.attempt or large(Attempt, ATTEMPT_FILE), (*trial.grades, *grades))

    def record_names(self, fingerprint: str) -> set[tuple[str, str]]:
        """The readable records of a fingerprint, each as its trial's id and its file's name."""
        found = set()
        for group in self.groups.get(fingerprint, ()):
            with suppress(UnreadableRecord):
                for each in (self.history(group, trial) for trial in self.trials(group)):
                    names = (ATTEMPT_FILE, *map(grade_file, each.grades))
                    found |= {(each.attempt.id, name) for name in names}
        return found

    def fetch_files(
        self, trials: Iterable[tuple[TrialGroup, PackedTrial]], names: Collection[str]
    ) -> None:
        """Fetches the named files of some trials, in one request to each repository."""
        wanted: dict[Objects, list[str]] = defaultdict(list)
        for group, trial in trials:
            wanted[self._objects_for(group)] += [trial.files[e] for e in names if e in trial.files]
        with self._fetch_errors():
            for objects, blobs in wanted.items():
                objects.fetch(blobs)

    def unpacked(self, group: TrialGroup, trial: PackedTrial) -> packs.TrialFiles:
        """A trial's files. One that the remote no longer has is left out."""
        files = {} if group.folders else packs.records_in(self._line_bytes(group))[trial.id]
        for name in trial.files:
            if (content := self._blob(self._objects_for(group), trial.files[name])) is not None:
                files[name] = content
        return packs.TrialFiles(self.history(group, trial).attempt, files)

    def pack(self, path: str) -> bytes:
        if path not in self._packs:
            blob = self.files.get(path)
            self._packs[path] = (blob and self._blob(self.objects, blob)) or b""
        return self._packs[path]

    @cached_property
    def _by_cell(self) -> dict[str, list[TrialGroup]]:
        """The groups by the folder of their cell, the newest first."""
        found = defaultdict(list)
        every = (group for groups in self.groups.values() for group in groups)
        for group in sorted(every, key=lambda each: each.entry.latest, reverse=True):
            found[group.entry.cell].append(group)
        return dict(found)

    @cached_property
    def _imports(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.files:
            folder, _, name = path.partition("/")
            if IMPORTED_FILE.fullmatch(name):
                found[folder].append(path)
        with self._fetch_errors():
            self.objects.fetch(self.files[path] for paths in found.values() for path in paths)
        return dict(found)

    def _packed_groups(self) -> Iterator[TrialGroup]:
        indexes = map(packs.index_path, self.pack_paths)
        with self._fetch_errors():
            self.objects.fetch(self.files[path] for path in indexes if path in self.files)
        for path in self.pack_paths:
            try:
                index = self.stored_index(path) or packs.index_of(self.pack(path))
            except ValueError as error:
                # Nothing says whose trials these were, so any work may need them.
                raise self._damaged(path, error) from None
            yield from (TrialGroup(entry, path) for entry in index.entries)

    def _folder_groups(self) -> Iterator[TrialGroup]:
        found: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
        for path, blob in self.files.items():
            if path.count("/") >= 3:
                place, trial, name = path.rsplit("/", 2)
                if is_trial_file(name) and not trial.startswith("."):
                    found[place][trial][name] = blob
        for place, trials in found.items():
            cell, _, fingerprint = place.rpartition("/")
            if FINGERPRINT.fullmatch(fingerprint):
                records = (b for own in trials.values() for n, b in own.items() if is_record(n))
                entry = IndexEntry(fingerprint, cell, max(trials), 0, 0, tuple(records))
                folders = (PackedTrial.model_construct(id=k, files=v) for k, v in trials.items())
                yield TrialGroup(entry, place, tuple(folders))

    def _fetch_records(self, group: TrialGroup) -> None:
        """Fetches a group's records and, after the first few requests, those likely to be next."""
        if self._fetched.issuperset(self._blobs_of(group)):
            return
        with self._lock, self._fetch_errors():
            self._requests += 1
            wanted = [group]
            for count in _VERSIONS_AT_ONCE if self._requests > _SINGLE_REQUESTS else ():
                wanted = [each for own in self._by_cell.values() for each in _newest(own, count)]
                if group in _newest(self._by_cell[group.entry.cell], count):
                    break
            packed = [each for each in wanted if not each.folders]
            large = [blob for each in packed for blob in each.entry.large_records]
            blobs = {blob for each in wanted for blob in self._blobs_of(each)} - self._fetched
            if self._attachments is not self.objects:
                self._attachments.fetch(large)
            self.objects.fetch(blobs)
            self._fetched |= blobs

    def _blobs_of(self, group: TrialGroup) -> tuple[str, ...]:
        pack = self.files.get(group.path)
        return (pack, *group.entry.large_records) if pack else group.entry.large_records

    def _copies(self, attempt: Attempt) -> Iterator[tuple[TrialGroup, PackedTrial]]:
        """Every stored copy of an attempt. A regrade adds one."""
        for group in self.groups.get(attempt.fingerprint, ()):
            yield from ((group, each) for each in self.trials(group) if each.id == attempt.id)

    def _line_bytes(self, group: TrialGroup) -> bytes:
        return self.pack(group.path)[group.entry.start : group.entry.end]

    def _objects_for(self, group: TrialGroup) -> Objects:
        return self.objects if group.folders else self._attachments

    def _parsed(self, kind: type[Stored], objects: Objects, blob: str | None, path: str) -> Stored:
        content = self._blob(objects, blob) if blob else None
        if content is None:
            raise self._damaged(path, ValueError("a record is missing"))
        return parse_record(kind, content, f"{self.folder}/{path}", self.branch)

    def _blob(self, objects: Objects, blob: str) -> bytes | None:
        with self._fetch_errors():
            return objects.blob(blob)

    def _damaged(self, path: str, error: ValueError) -> UnreadableRecord:
        cause = first_error(error) if isinstance(error, ValidationError) else str(error)
        return damaged(f"{self.folder}/{path}", cause, self.branch)

    @contextmanager
    def _fetch_errors(self) -> Iterator[None]:
        try:
            yield
        except CommandError as error:
            raise PublishError(
                f"Could not fetch the results of `{self.branch}`: {error}\nRun the command again."
            ) from None


def _newest(groups: list[TrialGroup], count: int | None) -> list[TrialGroup]:
    """Those of a cell's groups that belong to its `count` newest fingerprints."""
    names = set(list(dict.fromkeys(each.entry.fingerprint for each in groups))[:count])
    return [each for each in groups if each.entry.fingerprint in names]
