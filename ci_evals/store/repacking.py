"""The changes that publishing, migrating, pruning and mending make to a results branch."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, islice
from posixpath import basename, dirname

from ci_evals.errors import UnreadableRecord
from ci_evals.model.trial import Attempt, Grade, Versioned
from ci_evals.store.folder import Folder
from ci_evals.store.layout import (
    ATTACHMENTS,
    ATTEMPT_FILE,
    GRADE_FILE,
    IMPORTED_FILE,
    cell_folder_of,
    grade_file,
    is_record,
)
from ci_evals.store.packs import (
    LARGEST_PACKED_RECORD,
    PACK_SUFFIX,
    PackedTrial,
    TrialFiles,
    encode_index,
    index_of,
    index_path,
)
from ci_evals.store.published import Published, TrialGroup
from ci_evals.store.records import IMPORTED_FILES, Imported, encode, parse_record, read_file

_FETCHED_AT_ONCE = 500
_KEPT_TEXT, _KEPT_CHECKS = 200, 20

TrialCopy = tuple[TrialGroup, PackedTrial]


@dataclass
class Repacking:
    """A change to a results branch: trials to pack, and files in results/ to write or remove."""

    trials: Iterable[TrialFiles] = ()
    files: dict[str, bytes | None] = field(default_factory=dict)
    affected: list[Attempt] = field(default_factory=list)
    """The published trials that it moves or prunes."""
    unreadable: list[str] = field(default_factory=list)
    """What is wrong with each damaged record that it skips."""

    @property
    def counts(self) -> Counter[str]:
        """How many trials it moves or prunes, by the folder of their cell."""
        return Counter(map(cell_folder_of, {each.id: each for each in self.affected}.values()))


def plan_publishing(folder: Folder, published: Published | None) -> Repacking:
    """The change that adds what a folder has and the branch lacks."""
    paths = {e.relative_to(folder.root).as_posix(): e for e in folder.root.glob(IMPORTED_FILES)}
    new = (name for name in paths if not published or name not in published.files)
    return Repacking(_new_trials(folder, published), {e: read_file(paths[e]) for e in new})


def plan_migration(published: Published) -> Repacking:
    """The change that moves the trials of format 1 into packs."""
    change = Repacking()
    old = [group for groups in published.groups.values() for group in groups if group.folders]
    copies = [copy for group in old for copy in _readable_copies(published, [group], change)]
    change.affected = [published.history(*each).attempt for each in copies]
    return _repack_trials(published, copies, change)


def plan_pruning(published: Published, is_outdated: Callable[[Attempt], bool]) -> Repacking:
    """The change that drops outdated trials' attachments, by repacking the files they are in."""
    change, copies = Repacking(), []
    every = (group for groups in published.groups.values() for group in groups)
    for _, groups in groupby(sorted(every, key=lambda e: e.path), key=lambda e: e.path):
        own = _readable_copies(published, groups, change)
        bulky = (published.history(*each).attempt for each in own if each[1].files)
        if found := list(filter(is_outdated, bulky)):
            change.affected += found
            copies += own
    return _repack_trials(published, copies, change, {each.id for each in change.affected})


def _repack_trials(
    published: Published, copies: list[TrialCopy], change: Repacking, to_prune: Iterable[str] = ()
) -> Repacking:
    """Extends `change` to remove the files that hold `copies`, and to pack those trials again."""
    for group, trial in copies:
        if group.folders:
            change.files |= dict.fromkeys(f"{group.path}/{trial.id}/{name}" for name in trial.files)
        else:
            change.files |= dict.fromkeys((group.path, index_path(group.path)))
    change.trials = _unpacked(published, copies, set(to_prune))
    return change


def _new_trials(folder: Folder, published: Published | None) -> Iterator[TrialFiles]:
    for fingerprint in folder.fingerprints():
        known = published.record_names(fingerprint) if published else set()
        for path, names in folder.trials(fingerprint):
            trial = os.path.basename(path)
            grades = [e for e in filter(GRADE_FILE.fullmatch, names) if (trial, e) not in known]
            is_new = (trial, ATTEMPT_FILE) not in known
            if is_new or grades:
                # A line must be self-contained, so a new grade goes with its attempt's record.
                wanted = {ATTEMPT_FILE, *(names if is_new else grades)}
                files = {name: read_file(f"{path}/{name}") for name in wanted}
                for name in grades:
                    parse_record(Grade, files[name], f"{path}/{name}")
                where = f"{path}/{ATTEMPT_FILE}"
                yield TrialFiles(parse_record(Attempt, files[ATTEMPT_FILE], where), files)


def _readable_copies(
    published: Published, groups: Iterable[TrialGroup], change: Repacking
) -> list[TrialCopy]:
    """The trials of some groups, or none at all if one of them can't be read."""
    try:
        copies = [(group, trial) for group in groups for trial in published.trials(group)]
        for each in copies:
            published.history(*each)
    except UnreadableRecord as problem:
        if str(problem) not in change.unreadable:
            change.unreadable.append(str(problem))
        return []
    return copies


def _unpacked(
    published: Published, copies: list[TrialCopy], to_prune: set[str]
) -> Iterator[TrialFiles]:
    remaining = iter(copies)
    while batch := list(islice(remaining, _FETCHED_AT_ONCE)):
        published.fetch_files((e for e in batch if e[1].id not in to_prune), ATTACHMENTS)
        for group, trial in batch:
            if trial.id in to_prune:
                history = published.history(group, trial)
                yield _scores_only(history.attempt, history.grades)
            else:
                yield published.unpacked(group, trial)


def _scores_only(attempt: Attempt, grades: Iterable[Grade]) -> TrialFiles:
    """A trial with no attachments, and with its long texts cut."""
    texts = {"answer": attempt.answer[:_KEPT_TEXT], "reason": attempt.reason[:_KEPT_TEXT]}
    update = {**texts, "commands": (), "recorded_since": None, "pruned": True}
    attempt = attempt.model_copy(update=update)
    files = {ATTEMPT_FILE: encode(attempt)}
    for grade in grades:
        if len(encode(grade)) > LARGEST_PACKED_RECORD:
            # Those with a score of their own are kept first, and then those that failed.
            ranked = sorted(grade.checks, key=lambda each: (each.score is None, each.passed))
            checks = tuple(e.model_copy(update={"detail": ""}) for e in ranked[:_KEPT_CHECKS])
            grade = grade.model_copy(update={"checks": checks, "services_log": ""})
        files[grade_file(grade)] = encode(grade)
    return TrialFiles(attempt, files)


def plan_repair(
    published: Published, past_contents: Callable[[str], Iterable[bytes]]
) -> tuple[Repacking, dict[str, str]]:
    """The change that repairs all damaged files, and a description of each repair, by path.

    `past_contents` gives the contents that a path has had, the newest first.
    """
    change, done = Repacking(), {}
    rescued: list[TrialCopy] = []
    for path in _damaged_files(published):
        if intact := next((each for each in past_contents(path) if _is_readable(path, each)), None):
            change.files[path], done[path] = intact, "restored from the branch's history"
        elif path.endswith(PACK_SUFFIX):
            copies = list(_readable_trials(published, path))
            rescued += copies
            change.files |= dict.fromkeys((path, index_path(path)))
            done[path] = f"dropped, apart from {len(copies)} trials that could be read"
        else:
            whole = basename(path) == ATTEMPT_FILE
            lost = [e for e in published.files if dirname(e) == dirname(path)] if whole else [path]
            change.files |= dict.fromkeys(lost)
            done[path] = "dropped with its trial" if whole else "dropped"
    for path in published.pack_paths:
        content, index = change.files.get(path, published.pack(path)), index_path(path)
        if content and (rebuilt := index_of(content)) != published.stored_index(path):
            change.files[index], done[index] = encode_index(rebuilt), "written again from its pack"
    return _repack_trials(published, rescued, change), done


def _damaged_files(published: Published) -> list[str]:
    loose = [e for e in published.files if is_record(basename(e)) or _kind(e) is Imported]
    needed = {f"{dirname(e)}/{ATTEMPT_FILE}" for e in loose if _kind(e) is Grade}
    paths = sorted({*loose, *needed, *published.pack_paths})
    blobs = {path: published.files[path] for path in paths if path in published.files}
    published.objects.fetch(blobs.values())
    contents = ((e, published.objects.blob(blobs[e]) if e in blobs else None) for e in paths)
    return [path for path, content in contents if not _is_readable(path, content or b"")]


def _is_readable(path: str, content: bytes) -> bool:
    """Whether a file can be read, by this version or by a newer one."""
    try:
        index_of(content) if path.endswith(PACK_SUFFIX) else parse_record(_kind(path), content, "")
    except ValueError:
        return False
    except UnreadableRecord as problem:
        return problem.newer
    return True


def _kind(path: str) -> type[Versioned]:
    name = basename(path)
    return Imported if IMPORTED_FILE.fullmatch(name) else Attempt if name == ATTEMPT_FILE else Grade


def _readable_trials(published: Published, path: str) -> Iterator[TrialCopy]:
    index = published.stored_index(path)
    for group in (TrialGroup(entry, path) for entry in (index.entries if index else ())):
        with suppress(UnreadableRecord):
            yield from [(group, each) for each in published.read_trials(group)]
