"""Facts about this machine: where the cache is, its cores and its memory."""

import os
from collections.abc import Mapping
from pathlib import Path


def cache_folder(environment: Mapping[str, str]) -> Path:
    if stated := environment.get("CI_EVALS_CACHE"):
        return Path(stated).resolve()
    return Path(environment.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ci-evals").resolve()


def core_count() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(2, count or 2)


def memory_mb() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
