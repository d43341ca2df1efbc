"""What publishing, moving over and pruning each change on a results branch."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice

from ci_evals.errors import UnreadableRecord
from ci_evals.model.trial import Attempt, Grade
from ci_evals.store.folder import Folder
from ci_evals.store.imported import IMPORTED_FILES
from ci_evals.store.layout import ATTACHMENTS, ATTEMPT_FILE, GRADE_FILE, grade_file
from ci_evals.store.packs import (
    INDEX_SUFFIX,
    LARGEST_PACKED_RECORD,
    PACK_SUFFIX,
    PackedTrial,
    TrialFiles,
)
from ci_evals.store.published import Part, Published
from ci_evals.store.records import encode, parse_record, read_file

_FETCHED_AT_ONCE = 500
_KEPT_TEXT, _KEPT_CHECKS = 200, 20

Copy = tuple[Part, PackedTrial]


@dataclass
class Repacking:
    """A change to a results branch: trials to pack, and files in results/ to write or remove."""

    trials: Iterable[TrialFiles] = ()
    files: dict[str, bytes | None] = field(default_factory=dict)
    affected: list[Attempt] = field(default_factory=list)
    """The published trials that it moves or prunes."""
    unreadable: list[UnreadableRecord] = field(default_factory=list)
    """What it had to leave as it is."""


def unpublished(folder: Folder, published: Published | None) -> Repacking:
    """Adds all that a folder holds and the branch doesn't."""
    paths = {e.relative_to(folder.root).as_posix(): e for e in folder.root.glob(IMPORTED_FILES)}
    new = (name for name in paths if not published or name not in published.files)
    return Repacking(_new_trials(folder, published), {e: read_file(paths[e]) for e in new})


def moved_over(published: Published) -> Repacking:
    """Moves the trials of format 1 into packs."""
    change = Repacking()
    old = [part for parts in published.parts.values() for part in parts if part.folders]
    copies = [copy for part in old for copy in _sound_copies(published, [part], change)]
    change.affected = [published.history(*each).attempt for each in copies]
    return replacing(published, copies, change)


def pruned(published: Published, is_outdated: Callable[[Attempt], bool]) -> Repacking:
    """Drops the bulky parts of outdated trials, by replacing the packs and folders they are in."""
    change, copies = Repacking(), []
    every = (part for parts in published.parts.values() for part in parts)
    for _, parts in groupby(sorted(every, key=lambda e: e.path), key=lambda e: e.path):
        own = _sound_copies(published, parts, change)
        bulky = (published.history(*each).attempt for each in own if each[1].files)
        if found := list(filter(is_outdated, bulky)):
            change.affected += found
            copies += own
    return replacing(published, copies, change, {each.id for each in change.affected})


def replacing(
    published: Published, copies: list[Copy], change: Repacking, to_prune: Iterable[str] = ()
) -> Repacking:
    """Has `change` remove the files that hold `copies`, and pack those trials anew."""
    for part, trial in copies:
        if part.folders:
            change.files |= dict.fromkeys(f"{part.path}/{trial.id}/{name}" for name in trial.files)
        else:
            change.files |= dict.fromkeys(files_of_pack(part.path))
    change.trials = _unpacked(published, copies, set(to_prune))
    return change


def files_of_pack(path: str) -> tuple[str, str]:
    return path, path.removesuffix(PACK_SUFFIX) + INDEX_SUFFIX


def _new_trials(folder: Folder, published: Published | None) -> Iterator[TrialFiles]:
    for fingerprint in folder.fingerprints():
        known = published.record_names(fingerprint) if published else set()
        for path, names in folder.trials(fingerprint):
            trial = os.path.basename(path)
            grades = [e for e in filter(GRADE_FILE.fullmatch, names) if (trial, e) not in known]
            is_new = (trial, ATTEMPT_FILE) not in known
            if is_new or grades:
                # A line is whole in itself, so a new grade goes with its attempt's record.
                wanted = {ATTEMPT_FILE, *(names if is_new else grades)}
                files = {name: read_file(f"{path}/{name}") for name in wanted}
                for name in grades:
                    parse_record(Grade, files[name], f"{path}/{name}")
                where = f"{path}/{ATTEMPT_FILE}"
                yield TrialFiles(parse_record(Attempt, files[ATTEMPT_FILE], where), files)


def _sound_copies(published: Published, parts: Iterable[Part], change: Repacking) -> list[Copy]:
    """The trials of some parts, or none at all if one of them can't be read."""
    try:
        copies = [(part, trial) for part in parts for trial in published.trials(part)]
        for each in copies:
            published.history(*each)
    except UnreadableRecord as problem:
        change.unreadable.append(problem)
        return []
    return copies


def _unpacked(published: Published, copies: list[Copy], to_prune: set[str]) -> Iterator[TrialFiles]:
    remaining = iter(copies)
    while batch := list(islice(remaining, _FETCHED_AT_ONCE)):
        published.fetch_files((e for e in batch if e[1].id not in to_prune), ATTACHMENTS)
        for part, trial in batch:
            if trial.id in to_prune:
                history = published.history(part, trial)
                yield _score_alone(history.attempt, history.grades)
            else:
                yield published.unpacked(part, trial)


def _score_alone(attempt: Attempt, grades: Iterable[Grade]) -> TrialFiles:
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
