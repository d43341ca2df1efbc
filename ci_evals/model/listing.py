"""The file listing that serves both fingerprints and copies."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from pathspec import GitIgnoreSpec

Mode = Literal["file", "executable", "link", "submodule"]


@dataclass(frozen=True, slots=True)
class File:
    """One file of a listing, whose content is read only when it is asked for."""

    source: str
    """The path from the repository's root."""
    mode: Mode
    digest: str
    """Git's blob id, so that a commit's files are fingerprinted without being read."""
    reader: Callable[["File"], bytes] = field(compare=False, repr=False)

    def read(self) -> bytes:
        """The bytes that `digest` stands for. For a link, its target."""
        return self.reader(self)


Listing = Mapping[str, File]


class Tree(Hashable, Protocol):
    """A project's files, on disk or in a commit. Paths are relative to the project's root."""

    def files(self, path: str) -> Listing:
        """The files at or under `path` that git tracks or doesn't ignore, keyed from `path`."""

    def files_even_if_ignored(self, path: str) -> Listing:
        """Like `files`, but with the evals and experiments that are ignored as a whole."""

    def source(self, path: str) -> str:
        """`path` as seen from the repository's root."""


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def file_of(source: str, content: bytes) -> File:
    """A file that exists only in memory."""
    return File(source, "file", blob_id(content), lambda _: content)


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


def apart_from(listing: Listing, others: Listing) -> Listing:
    """`listing` less the files that `others` takes from the same place in the repository."""
    sources = {file.source for file in others.values()}
    return {path: file for path, file in listing.items() if file.source not in sources}
