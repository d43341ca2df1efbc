"""What a format's loader is given."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ci_evals.config.settings import Settings
from ci_evals.errors import UsageError
from ci_evals.model.eval import Eval
from ci_evals.model.listing import File, Listing, Tree


@dataclass(frozen=True)
class EvalFolder:
    """A folder below evals/ that holds some format's marker file."""

    name: str
    """Its path from evals/."""
    path: str
    """Its path from the repository's root."""
    files: Listing
    defaults: Sequence[File]
    """The defaults.toml files above it, the farthest first."""
    tree: Tree
    ref: str | None = None
    """The value of --ref."""


FolderLoader = Callable[[EvalFolder], list[Eval]]
"""Loads one folder's evals, or raises `UsageError`."""

SearchingLoader = Callable[[Tree, Settings], Iterable[Eval | UsageError]]
"""Finds a format's files anywhere in a project, and yields their evals and mistakes."""
