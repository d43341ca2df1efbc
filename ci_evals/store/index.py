"""Where each fingerprint's trials are kept. Paths are strings, since a store has very many."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ci_evals.store.layout import FINGERPRINT


@dataclass(frozen=True)
class Index:
    folders: dict[str, list[str]]
    above: list[str]
    """Every folder that was listed to find them."""
    listed_at_ns: int


def index_of(roots: Iterable[Path]) -> Index:
    index = Index(defaultdict(list), [str(root) for root in roots], time.time_ns())
    for folder in index.above:
        for name in subfolders(folder):
            found = index.folders[name] if FINGERPRINT.fullmatch(name) else index.above
            found.append(f"{folder}/{name}")
    return index


def subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            names = [
                e.name for e in entries if e.is_dir(follow_symlinks=False) and e.name[0] != "."
            ]
    except (FileNotFoundError, NotADirectoryError):
        return []
    names.sort()
    return names
