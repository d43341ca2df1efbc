"""Where ci-evals keeps what it can make again."""

from collections.abc import Mapping
from pathlib import Path


def cache_folder(environment: Mapping[str, str]) -> Path:
    if stated := environment.get("CI_EVALS_CACHE"):
        return Path(stated).resolve()
    return Path(environment.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ci-evals").resolve()
