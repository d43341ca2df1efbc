"""Running jobs side by side, and stopping them all in time."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from ci_evals.errors import Interrupted

# Actions kills a cancelled job 7.5 seconds after it asks, and sandboxes must go after this.
_GRACE_SECONDS = 3


def run_jobs(jobs: Sequence[Callable[[], None]], workers: int, stop: threading.Event) -> None:
    """Runs jobs in order, on `workers` threads.

    After a failure no job starts, but those under way end and are saved.
    """
    waiting = deque(jobs)
    failures: list[BaseException] = []

    def work(done: threading.Event) -> None:
        while not (stop.is_set() or failures):
            try:
                job = waiting.popleft()
            except IndexError:
                break
            try:
                job()
            except BaseException as failure:
                failures.append(failure)
        done.set()

    # Events, since a signal that interrupts `Thread.join` makes the thread look ended.
    endings: list[threading.Event] = []
    try:
        for _ in range(min(workers, len(jobs))):
            endings.append(threading.Event())
            threading.Thread(target=work, args=endings[-1:], daemon=True).start()
        for done in endings:
            while not (done.wait(0.1) or stop.is_set()):
                pass
    except KeyboardInterrupt:
        stop.set()
    if stop.is_set():
        deadline = time.monotonic() + _GRACE_SECONDS
        for done in endings:
            done.wait(max(0, deadline - time.monotonic()))
        raise Interrupted("Interrupted. Finished trials are saved; run again to resume.")
    if failures:
        raise failures[0]
