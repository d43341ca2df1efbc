"""Running jobs side by side, and stopping them all in time."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from ci_evals.errors import Interrupted

# Actions kills a cancelled job 7.5 seconds after it asks, and sandboxes must go after this.
_GRACE_SECONDS = 3


def run_jobs(jobs: Sequence[Callable[[], None]], workers: int, stop: threading.Event) -> None:
    """Starts them in order. After a failure none starts, but those under way end and are saved."""
    waiting = deque(jobs)
    failures: list[BaseException] = []

    def work() -> None:
        while not (stop.is_set() or failures):
            try:
                job = waiting.popleft()
            except IndexError:
                return
            try:
                job()
            except BaseException as failure:
                failures.append(failure)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(workers, len(jobs)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() and not stop.is_set():
                thread.join(0.1)
    except KeyboardInterrupt:
        stop.set()
    if stop.is_set():
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(0, deadline - time.monotonic()))
        raise Interrupted("Interrupted. Finished trials are saved; run again to resume.")
    if failures:
        raise failures[0]
