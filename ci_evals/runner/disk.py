"""Handling a full disk, so that no paid trial is lost and no agent is blamed."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ci_evals.errors import StoreError
from ci_evals.sandbox.cache import remove_tree
from ci_evals.sandbox.protocol import Context
from ci_evals.store.bundle import BundleReport, add_bundle
from ci_evals.store.store import Store

_RESERVE_FILE = "reserve"
_RESERVE_BYTES = 32 << 20
_FULL_BYTES = 4 << 20


def shortage(context: Context) -> str | None:
    """An error message, if the disk is so full that nothing in a sandbox can be relied on."""
    if shutil.disk_usage(context.folder).free >= _FULL_BYTES:
        return None
    return (
        f"No space left on the disk of {context.cache}. Free some, as with `ci-evals prune`, and "
        "run the command again."
    )


def keep_reserve(context: Context) -> None:
    """Reserves space for the trials that are under way when the disk fills."""
    if (
        hasattr(os, "posix_fallocate")
        and shutil.disk_usage(context.folder).free > 4 * _RESERVE_BYTES
    ):
        with suppress(OSError), (context.folder / _RESERVE_FILE).open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)


def save(context: Context, store: Store, write: Callable[[Store], object]) -> None:
    """Calls `write` on the store or, if the disk refuses, on a folder in the cache.

    It raises `StoreError` after any trouble, so that no further trial starts.
    """
    try:
        write(store)
    except StoreError as problem:
        (context.folder / _RESERVE_FILE).unlink(missing_ok=True)
        folder = _rescued(context.cache, store)
        rescue = store.writing_to(folder)
        for target, where in ((store, "the store"), (rescue, f"{folder}, for the next run")):
            try:
                write(target)
            except StoreError:
                continue
            raise StoreError(f"{problem}\nThis trial is safe too, in {where}.") from None
        raise


def take_rescued(cache: Path, store: Store) -> int:
    """Moves in the trials that an earlier run couldn't write there, and says how many."""
    folder, report = _rescued(cache, store), BundleReport()
    if folder.is_dir():
        add_bundle(store, folder, report)
        if not report.refused:
            remove_tree(folder)
    return report.added


def _rescued(cache: Path, store: Store) -> Path:
    return cache / "rescued" / store.identity
