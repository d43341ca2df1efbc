"""The cache folder, and the folder of each run in it."""

import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ci_evals.errors import SandboxError, UsageError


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
