"""Combining and filtering listings."""

from pathspec import GitIgnoreSpec

from ci_evals.model.files import File, Listing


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


def below(listing: Listing, folder: str) -> dict[str, File]:
    """The files under `folder`, keyed from there."""
    start = f"{folder}/"
    return {path[len(start) :]: file for path, file in listing.items() if path.startswith(start)}
