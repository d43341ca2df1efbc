"""Remembering which cells need nothing, so that planning a large suite needn't read every record.

Records are written once, by rename, so a folder whose time is unchanged has the same trials. Only
`plan` goes by this, and only to say "reuse": verdicts and the export always read the records.
"""

import marshal
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from pathlib import Path

from ci_evals import __version__
from ci_evals.analysis.standing import standing
from ci_evals.errors import StoreError, UsageError
from ci_evals.model.digest import digest
from ci_evals.model.plan import Target
from ci_evals.model.trial import FIRST_SET
from ci_evals.planning.draft import last_spending
from ci_evals.planning.workers import map_on_all_cores
from ci_evals.store.records import read_histories
from ci_evals.store.store import Store
from ci_evals.store.writing import replace_file

FEWEST_CELLS = 500
"""Below this, reading is quick."""

# A folder could change again within its clock's tick, and keep its time.
_SETTLING_NANOSECONDS = 2 * 10**9

# Plain tuples, which `marshal` loads several times as fast as anything else.
Key = tuple[str, str, str]
Entry = tuple[list[str], list[str], int | None, str]
"""A fingerprint's folders, its trials' folders, the stamp of them all, and its latest spending."""
Layout = tuple[list[str], list[str], int | None]
"""The store's roots, the folders above its fingerprints, and their stamp."""


def settled_since(cache: Path, store: Store, targets: Sequence[Target]) -> list[datetime | None]:
    """For each target whose first set is complete, when money was last spent on it."""
    path = cache / "settled" / digest([__version__, marshal.version, str(store.root)])
    layout, known = _load(path)
    roots = list(map(str, store.roots))
    changed = layout[0] != roots or not _is_unchanged(layout[1], layout[2])
    if changed:
        index = store.index()
        layout = roots, index.above, _stamp(index.above, index.listed_at_ns)
        known = {key: entry for key, entry in known.items() if entry[0] == store.folders(key[0])}

    keys = list(map(_key, targets))
    unsure = {
        key: target
        for key, target in zip(keys, targets, strict=True)
        if not ((entry := known.get(key)) and _is_unchanged(entry[0] + entry[1], entry[2]))
    }
    stored = {key: target for key, target in unsure.items() if store.folders(key[0])}
    read = map_on_all_cores(partial(_read, store), list(stored.values()))
    fresh = {key: entry for key, entry in zip(stored, read, strict=True) if entry}
    if unsure:
        known = {key: entry for key, entry in known.items() if key not in unsure} | fresh
    if changed or fresh:
        with suppress(StoreError):
            replace_file(path, marshal.dumps((layout, known)))
    return [datetime.fromisoformat(known[key][3]) if key in known else None for key in keys]


def _load(path: Path) -> tuple[Layout, dict[Key, Entry]]:
    with suppress(OSError, EOFError, ValueError, TypeError):
        layout, known = marshal.loads(path.read_bytes())
        return layout, known
    return ([], [], None), {}


def _read(store: Store, target: Target) -> Entry | None:
    """None for a cell that needs work, or has a record that the plan itself will complain of."""
    started = time.time_ns()
    trials = store.trial_folders(target.attempt_fingerprint)
    try:
        histories = read_histories(trials)
    except UsageError:
        return None
    state, latest = standing(histories, target), last_spending(histories)
    if not (latest and state.complete and state.set == FIRST_SET):
        return None
    folders = store.folders(target.attempt_fingerprint)
    return folders, trials, _stamp(folders + trials, started), latest.isoformat()


def _stamp(folders: Iterable[str], listed_at_ns: int) -> int | None:
    """None if they changed since they were listed, or so shortly before that they may have."""
    times = _times(folders)
    return hash(times) if max(times) < listed_at_ns - _SETTLING_NANOSECONDS else None


def _is_unchanged(folders: Iterable[str], stamp: int | None) -> bool:
    return stamp is not None and hash(_times(folders)) == stamp


def _times(folders: Iterable[str]) -> tuple[int, ...]:
    times = []
    for folder in folders:
        try:
            times.append(os.stat(folder).st_ctime_ns)
        except OSError:
            times.append(0)
    return tuple(times)


def _key(target: Target) -> Key:
    attempt, grade, *rest = vars(target).values()
    return attempt, grade, _as_text(*rest)


@cache
def _as_text(*values: object) -> str:
    return repr(values)
