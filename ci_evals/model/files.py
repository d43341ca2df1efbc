"""The file listing that serves both fingerprints and copies."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

Mode = Literal["file", "executable", "link", "submodule"]


@dataclass(frozen=True, slots=True)
class File:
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
