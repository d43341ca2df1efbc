"""Reading a large store on every core. Threads would take turns, since parsing holds the GIL."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ci_evals.config.cores import core_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 500
_MOST_WORKERS = 8

_inherited: dict[str, Any] = {}


def map_on_all_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Workers are forked, so only the results need pickling."""
    # A fork could copy a lock that another thread holds.
    if len(items) < 2 * _CHUNK or sys.platform != "linux" or threading.active_count() > 1:
        return list(map(work, items))
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    workers = min(core_count(), _MOST_WORKERS)
    with ProcessPoolExecutor(workers, get_context("fork"), _inherit, (work, items)) as pool:
        return list(pool.map(_work_on, range(len(items)), chunksize=_CHUNK))


def _inherit(work: Callable[[Any], Any], items: Sequence[Any]) -> None:
    # The parent answers a Ctrl-C, which the terminal sends to its workers too.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _inherited.update(work=work, items=items)


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _work_on(number: int) -> Any:
    return _inherited["work"](_inherited["items"][number])
