"""Whether a commit may have changed some cells, going by its paths alone."""

from collections.abc import Collection, Mapping
from posixpath import basename

from ci_evals.config.lock import LOCK_FILE
from ci_evals.config.settings import SETTINGS_FILE
from ci_evals.model.cell import Cell
from ci_evals.model.eval import DEFAULTS_FILE, Eval
from ci_evals.model.listing import parents
from ci_evals.model.variant import Variant

_OF_ANY_CELL = (SETTINGS_FILE, LOCK_FILE, DEFAULTS_FILE, ".gitignore", ".gitattributes")


class Inputs:
    """The files that some cells are made from."""

    def __init__(self, cells: Collection[Cell]) -> None:
        evals, variants = {each.eval for each in cells}, {each.variant for each in cells}
        owners: list[Eval | Variant] = [*evals, *variants]
        listings = {id(part): part for each in owners for part in (each.files, each.skills)}
        self._folders = {each.folder for each in evals}
        shared = {file.source for listing in listings.values() for file in listing.values()}
        shared.update(*(each.sources for each in evals))
        self._files = shared.union(*(each.sources for each in variants))
        self._tops = {_top(each) for each in shared}

    def is_touched_by(self, changes: Mapping[str, str]) -> bool:
        """Whether a commit's changes, as git's status letter for each path, may matter."""
        return any(
            path in self._files
            or basename(path) in _OF_ANY_CELL
            or not self._folders.isdisjoint(parents(path))
            # No listing has a file that is gone, so any that was near a listed one counts.
            or (status == "D" and _top(path) in self._tops)
            for path, status in changes.items()
        )


def _top(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""
