"""The cache folder: each run's own folder, and the locks under which layers and tools are built."""

import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ci_evals.errors import Interrupted, SandboxError, UsageError
from ci_evals.sandbox.protocol import Backend, Context, Tool


@contextmanager
def run_folder(cache: Path) -> Iterator[Path]:
    """A folder that is locked for as long as this process lives."""
    folder = cache / "runs" / secrets.token_hex(6)
    lock = _lock(folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
        folder.mkdir(mode=0o700)
    except OSError as error:
        raise UsageError(
            f"Could not write to the cache {cache}: {error.strerror}. Mend that, or set "
            "CI_EVALS_CACHE to another folder."
        ) from None
    try:
        yield folder
    finally:
        lock.release()


def abandoned_runs(cache: Path) -> Iterator[Path]:
    """The folders of runs whose process is gone."""
    for folder in sorted((cache / "runs").glob("*/")):
        if folder.is_dir():
            with suppress(Timeout), _lock(folder).acquire(blocking=False):
                yield folder


def forget_run(folder: Path) -> None:
    remove_tree(folder)
    folder.with_suffix(".lock").unlink(missing_ok=True)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), thread_local=False)


def copy_tree(source: Path, target: Path) -> None:
    done = subprocess.run(["cp", "-a", source, target], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SandboxError(f"Could not copy the prepared workspace: {done.stderr[:500]}")


def remove_tree(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # An agent may leave folders that are locked, or deeper than Python can descend.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder], capture_output=True, check=False)


@contextmanager
def building(context: Context, name: str) -> Iterator[None]:
    """Holds the lock `name` against other threads and processes, for the block."""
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
    """The folder with a file for each layer and tool, whose time is that of its last use."""
    return cache / "used" / kind


def mark_used(context: Context, kind: str, name: str) -> None:
    uses_folder(context.cache, kind).mkdir(parents=True, exist_ok=True)
    (uses_folder(context.cache, kind) / name).touch()


def provide_tool(context: Context, backend: Backend, tool: Tool) -> None:
    with building(context, tool.name):
        if not backend.has(tool.name):
            backend.install(tool)
        mark_used(context, backend.kind, tool.name)
