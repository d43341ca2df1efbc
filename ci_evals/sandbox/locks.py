"""Each layer and tool is built once, by whichever thread or process asks first."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ci_evals.errors import Interrupted
from ci_evals.sandbox.protocol import Backend, Context, Tool


@contextmanager
def building(context: Context, name: str) -> Iterator[None]:
    lock = FileLock(context.cache / "locks" / name)
    while not lock.is_locked:
        if context.stop.is_set():
            raise Interrupted("Interrupted.")
        with suppress(Timeout):
            lock.acquire(timeout=0.2, poll_interval=0.01)
    try:
        yield
    finally:
        lock.release()


def uses_folder(cache: Path, kind: str) -> Path:
    """Holds a file for each layer and tool, with the time of its last use."""
    return cache / "used" / kind


def mark_used(context: Context, kind: str, name: str) -> None:
    uses_folder(context.cache, kind).mkdir(parents=True, exist_ok=True)
    (uses_folder(context.cache, kind) / name).touch()


def provide_tool(context: Context, backend: Backend, tool: Tool) -> None:
    with building(context, tool.name):
        if not backend.has(tool.name):
            backend.install(tool)
        mark_used(context, backend.kind, tool.name)
