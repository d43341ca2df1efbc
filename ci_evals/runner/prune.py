"""Freeing disk: cached layers and tools, and results that nothing shows any more."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from ci_evals.config.cache import cache_folder
from ci_evals.errors import SandboxError, UsageError
from ci_evals.model.trial import now
from ci_evals.planning.results import results_by_variant
from ci_evals.sandbox.folders import (
    abandoned_runs,
    forget_run,
    remove_tree,
    run_folder,
)
from ci_evals.sandbox.locks import uses_folder
from ci_evals.sandbox.protocol import Backend, Context
from ci_evals.sandbox.registry import open_backend
from ci_evals.store.layout import ATTEMPT_FILE
from ci_evals.store.records import read_history
from ci_evals.store.store import Store
from ci_evals.suite.project import Project


def prune_cache(project: Project, keep_bytes: int, *, dry_run: bool) -> Iterator[str]:
    """Keeps the most recently used, up to `keep_bytes`. Yields a line for each kind of sandbox."""
    cache = cache_folder(project.environment)
    abandoned = list(abandoned_runs(cache))
    if any(each.is_dir() and each not in abandoned for each in (cache / "runs").glob("*")):
        raise UsageError("Another ci-evals run is using the cache. Prune once it has ended.")
    with run_folder(cache) as folder:
        context = Context(
            project.settings, project.environment, project.root, cache, folder, threading.Event()
        )
        try:
            for kind in sorted(each.name for each in (cache / "used").glob("*")):
                try:
                    backend = open_backend(kind, context, host_will_do=True)
                except UsageError:
                    yield f"{kind}: not available, so its cache is left as it is."
                    continue
                for run in () if dry_run else abandoned:
                    backend.remove_run(run.name)
                count, freed, keep_bytes = _trim(backend, cache, keep_bytes, dry_run)
                yield f"{kind}: {count} layers and tools, {freed / 2**20:,.0f} MB."
        finally:
            forget_run(folder)
    if not dry_run:
        for run in abandoned:
            forget_run(run)
        for name in ("locks", "published", "repositories", "settled"):
            remove_tree(cache / name)


def _trim(backend: Backend, cache: Path, room: int, dry_run: bool) -> tuple[int, int, int]:
    count = freed = 0
    uses = uses_folder(cache, backend.kind).iterdir()
    for use in sorted(uses, key=lambda each: -each.stat().st_mtime):
        exists = backend.has(use.name)
        size = backend.size(use.name) if exists else 0
        if exists and room and size <= room:
            room -= size
            continue
        # Docker refuses to remove a layer that a container of someone else's is using.
        with suppress(SandboxError):
            if not dry_run:
                backend.discard(use.name)
                use.unlink()
            count, freed = count + exists, freed + size
    return count, freed, room


def prune_results(project: Project, store: Store, age: timedelta, *, dry_run: bool) -> int:
    """Removes old trials of inputs that no cell has any more, unless the export shows them."""
    kept = {
        side.target.attempt_fingerprint
        for _, results in results_by_variant(project, store)
        for cell in results
        for side in (cell.current, cell.shown)
    }
    folders = [Path(at) for at, _, files in os.walk(store.root) if ATTEMPT_FILE in files]
    outdated = [
        folder
        for folder in folders
        if folder.parent.name not in kept and read_history(folder).attempt.started_at < now() - age
    ]
    for folder in () if dry_run else outdated:
        remove_tree(folder)
        with suppress(OSError):
            for parent in folder.parents[: len(folder.parts) - len(store.root.parts) - 1]:
                parent.rmdir()
    return len(outdated)
