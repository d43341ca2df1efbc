"""Repairing the damaged records of a results branch."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from posixpath import basename, dirname

from ci_evals.errors import UnreadableRecord
from ci_evals.model.trial import Attempt, Grade, Versioned
from ci_evals.store.imported import Imported
from ci_evals.store.layout import ATTEMPT_FILE, IMPORTED_FILE, PACKS_FOLDER, is_record
from ci_evals.store.packs import INDEX_SUFFIX, PACK_SUFFIX, Index, encode_index, index_of
from ci_evals.store.published import Published, TrialGroup
from ci_evals.store.records import parse_record
from ci_evals.store.repacking import Repacking, TrialCopy, files_of_pack, repack_trials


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
            change.files |= dict.fromkeys(files_of_pack(path))
            done[path] = f"dropped, apart from {len(copies)} trials that could be read"
        else:
            whole = basename(path) == ATTEMPT_FILE
            lost = [e for e in published.files if dirname(e) == dirname(path)] if whole else [path]
            change.files |= dict.fromkeys(lost)
            done[path] = "dropped with its trial" if whole else "dropped"
    for path, index in map(files_of_pack, _packs(published)):
        content = change.files.get(path, published.pack(path))
        if content and (rebuilt := index_of(content)) != _index(published, index):
            change.files[index], done[index] = encode_index(rebuilt), "written again from its pack"
    return repack_trials(published, rescued, change), done


def _packs(published: Published) -> list[str]:
    own = (each for each in published.files if each.startswith(f"{PACKS_FOLDER}/"))
    named = (each.replace(INDEX_SUFFIX, PACK_SUFFIX) for each in own)
    return sorted({each for each in named if each.endswith(PACK_SUFFIX)})


def _damaged_files(published: Published) -> list[str]:
    loose = [e for e in published.files if is_record(basename(e)) or _kind(e) is Imported]
    needed = {f"{dirname(e)}/{ATTEMPT_FILE}" for e in loose if _kind(e) is Grade}
    paths = sorted({*loose, *needed, *_packs(published)})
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


def _index(published: Published, path: str) -> Index | None:
    try:
        return published.record(Index, path)
    except UnreadableRecord as problem:
        if problem.newer:
            raise
        return None


def _readable_trials(published: Published, path: str) -> Iterator[TrialCopy]:
    index = _index(published, files_of_pack(path)[1])
    for group in (TrialGroup(entry, path) for entry in (index.entries if index else ())):
        with suppress(UnreadableRecord):
            yield from [(group, each) for each in published.read_trials(group)]
