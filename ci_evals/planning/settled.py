"""Remembering which cells need nothing, so that planning a large suite needn't read every record.

Records are written once, by rename, so a folder whose time is unchanged has the same trials. Only
`plan` goes by this, and only to say "reuse": verdicts and the export always read the records.
"""

import json
import os
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from ci_evals import __version__
from ci_evals.errors import StoreError
from ci_evals.model.digest import digest
from ci_evals.model.plan import Target
from ci_evals.store.records import replace_file
from ci_evals.store.store import Store

FEWEST_CELLS = 500
"""Below this, reading is quick."""
# A folder could change again within its clock's tick, and keep its time.
_SETTLING_NANOSECONDS = 2 * 10**9


class Settled:
    def __init__(self, cache: Path, store: Store) -> None:
        self._store = store
        self._path = cache / "settled" / digest([__version__, str(store.root)])
        self._known: dict[str, Any] = {}
        self._changed = False
        with suppress(OSError, ValueError, TypeError):
            self._known = dict(json.loads(self._path.read_bytes()))

    def since(self, target: Target) -> datetime | None:
        """The time of the cell's latest record, if its first set is known to be complete."""
        with suppress(KeyError, ValueError, TypeError, OSError):
            names, stamp, newest = self._known[_key(target)]
            if self._times(target, names) == stamp:
                return datetime.fromisoformat(newest)
        return None

    def snapshot(self, target: Target) -> tuple[list[list[str]], list[int]] | None:
        """Taken before the records are read, so that a change meanwhile is seen next time."""
        with suppress(OSError):
            names = [os.listdir(each) for each in self._store.folders(target.attempt_fingerprint)]
            times = self._times(target, names)
            if times and max(times) < time.time_ns() - _SETTLING_NANOSECONDS:
                return names, times
        return None

    def remember(self, target: Target, snapshot: tuple[object, object], newest: datetime) -> None:
        self._known[_key(target)] = [*snapshot, newest.isoformat()]
        self._changed = True

    def save(self) -> None:
        if self._changed:
            with suppress(StoreError):
                replace_file(self._path, json.dumps(self._known, separators=(",", ":")))

    def _times(self, target: Target, names: list[list[str]]) -> list[int]:
        folders = zip(self._store.folders(target.attempt_fingerprint), names, strict=True)
        return [os.stat(f"{at}/{name}").st_ctime_ns for at, own in folders for name in ("", *own)]


def _key(target: Target) -> str:
    return " ".join(map(str, vars(target).values()))
