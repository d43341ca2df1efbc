"""Freeing the disk of cached layers and tools."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ci_evals.config.cache import cache_folder
from ci_evals.errors import SandboxError, UsageError
from ci_evals.sandbox.folders import (
    abandoned_runs,
    forget_run,
    remove_tree,
    run_folder,
)
from ci_evals.sandbox.locks import uses_folder
from ci_evals.sandbox.protocol import Backend, Context
from ci_evals.sandbox.registry import open_backend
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
