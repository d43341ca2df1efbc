"""The versions of the agent and of dependencies that moved between two sets of a cell."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ci_evals.analysis.cell_assessment import CellAssessment
from ci_evals.model.trial import Attempt
from ci_evals.store.compression import decompress
from ci_evals.store.layout import DEPENDENCIES_FILE
from ci_evals.store.store import Store

# Each finds a package's name and version in the text that is stored under its key.
_LISTINGS = {
    "package-lock.json": r'"node_modules/((?:@[^/"]+/)?[^/"]+)": ?\{[^{}]*?"version": ?"([^"]+)"',
    "pnpm-lock.yaml": r"(?m)^  '?/?(@?[^@\s']+)@([^:'(\s]+)",
    "yarn.lock": r'(?m)^"?(@?[^@\s"]+)@.*:\n  version:? "?([^"\s]+)',
    "pip freeze": r"(?m)^(\S+)==(\S+)$",
}


def moved_versions(store: Store, cells: Iterable[CellAssessment]) -> list[str]:
    """Each move as "name old → new": the agent's first, and then what manifests name directly."""
    sides = [each for cell in cells if cell.supersedes and (each := _first_attempts(store, cell))]
    store.fetch((each for pair in sides for each in pair), [DEPENDENCIES_FILE])
    moves: dict[str, int] = {}
    for old, new in sides:
        (before, _), (after, direct) = _versions(store, old), _versions(store, new)
        for name in (each for each in after if before.get(each, after[each]) != after[each]):
            rank = 0 if name == new.agent else 1 if f'"{name}"' in direct else 2
            moves[f"{name} {before[name]} → {after[name]}"] = rank
    return sorted(moves, key=lambda each: (moves[each], each))


def _first_attempts(store: Store, cell: CellAssessment) -> tuple[Attempt, Attempt] | None:
    if not cell.slots:
        return None
    stored = {
        e.attempt.id: e.attempt for e in store.histories(cell.head.target.attempt_fingerprint)
    }
    old, new = cell.slots[0]
    return stored[old.id], stored[new.id]


def _versions(store: Store, attempt: Attempt) -> tuple[dict[str, str], str]:
    """The versions that an attempt saw by name, and the text of its package.json."""
    found: dict[str, set[str]] = {}
    manifest = ""
    # The versions only explain a result, so a damaged list of them must not hide it.
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        texts = json.loads(decompress(store.read(attempt, DEPENDENCIES_FILE) or b""))
        manifest = str(texts.get("package.json"))
        for name, version in _packages(texts):
            found.setdefault(name, set()).add(version)
    if attempt.agent_version:
        found[attempt.agent] = {attempt.agent_version}
    return {name: " and ".join(sorted(each)) for name, each in found.items()}, manifest


def _packages(texts: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name, pattern in _LISTINGS.items():
        yield from re.findall(pattern, texts.get(name, ""))
