"""A variant on an eval."""

from dataclasses import dataclass, replace
from typing import Literal

from pathspec import GitIgnoreSpec

from ci_evals.model.eval import Eval
from ci_evals.model.files import File, Listing
from ci_evals.model.variant import Limits, Variant

Tier = Literal["deterministic", "one-turn", "agent"]


@dataclass(frozen=True, eq=False)
class Cell:
    variant: Variant
    eval: Eval

    @property
    def key(self) -> tuple[str, str]:
        return self.variant.name, self.eval.name

    @property
    def image(self) -> str | None:
        return self.variant.image or self.eval.image

    @property
    def limits(self) -> Limits:
        if self.eval.timeout is None or self.variant.timeout_stated:
            return self.variant.limits
        return replace(self.variant.limits, timeout=self.eval.timeout)

    @property
    def judge(self) -> Variant | None:
        return self.variant.judge if self.eval.judged else None

    @property
    def tier(self) -> Tier:
        if not self.variant.model:
            return "deterministic"
        return "one-turn" if self.eval.one_turn else "agent"

    def workspace(self) -> Listing:
        """Every file that the agent starts with."""
        extra = without(self.variant.files, self.eval.exclude)
        return overlay(overlay(self.eval.workspace, self.eval.files), extra)


def without(listing: Listing, patterns: tuple[str, ...]) -> Listing:
    """`listing` less the files whose workspace or repository path matches a gitignore pattern."""
    if not patterns or not listing:
        return listing
    spec = GitIgnoreSpec.from_lines(patterns)
    return {
        path: file
        for path, file in listing.items()
        if not (spec.match_file(path) or spec.match_file(file.source))
    }


def overlay(lower: Listing, upper: Listing) -> Listing:
    """`upper` laid over `lower`. It also wins where one has a file and the other a folder."""
    if not upper:
        return lower
    folders = {parent for path in upper for parent in parents(path)}
    merged: dict[str, File] = {
        path: file
        for path, file in lower.items()
        if path not in folders and not any(parent in upper for parent in parents(path))
    }
    return merged | dict(upper)


def parents(path: str) -> list[str]:
    """The folders above `path`, outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]
