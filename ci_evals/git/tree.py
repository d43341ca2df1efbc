"""A project's files as git lists them, and as they were in a commit."""

import posixpath
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from ci_evals.git.content import read_content
from ci_evals.git.repository import Repository, split_z
from ci_evals.model.listing import File, Listing, Mode

MODES: dict[str, Mode] = {
    "100644": "file",
    "100755": "executable",
    "120000": "link",
    "160000": "submodule",
}
_ASKED_ONE_BY_ONE = 3


class GitTree(ABC):
    """What both kinds of tree share: the project's place in the repository."""

    def __init__(self, project: Path, repository: Repository | None) -> None:
        self._repository = repository
        self._root = repository.root if repository else project
        self._prefix = project.resolve().relative_to(self._root.resolve()).as_posix()
        self._listed: dict[str, Listing] = {}
        self._asked: Counter[str] = Counter()
        self._sorted: dict[str, list[str]] = {}

    @abstractmethod
    def _list(self, folder: str) -> Listing: ...

    def files(self, path: str) -> Listing:
        folder = self.source(path)
        if folder not in self._listed:
            # A thousand evals may each name another page of the docs, and git is slow to start.
            top, _, rest = folder.partition("/")
            self._asked[top] += 1
            often = rest and self._asked[top] > _ASKED_ONE_BY_ONE
            self._listed[folder] = self._part_of(top, rest) if often else self._list(folder)
        return self._listed[folder]

    def _part_of(self, top: str, path: str) -> Listing:
        if top not in self._sorted:
            self._listed[top] = self._listed.get(top) or self._list(top)
            self._sorted[top] = sorted(self._listed[top])
        whole, keys = self._listed[top], self._sorted[top]
        # "0" follows "/".
        inside = keys[bisect_left(keys, f"{path}/") : bisect_left(keys, f"{path}0")]
        return keyed(f"{top}/{path}", (whole[key] for key in (path, *inside) if key in whole))

    def source(self, path: str) -> str:
        joined = posixpath.normpath(posixpath.join(self._prefix, path))
        return "" if joined == "." else joined

    def _file(self, source: str, mode: Mode, digest: str) -> File:
        return File(source, mode, digest, self._read)

    def _read(self, file: File) -> bytes:
        return read_content(self._root, self._repository, file)


class CommitTree(GitTree):
    """A project's files as they were in one commit."""

    def __init__(self, project: Path, repository: Repository, commit: str) -> None:
        super().__init__(project, repository)
        self._ls_tree = partial(repository.run, "ls-tree", "-r", "-z", "--full-tree", commit, "--")

    def _list(self, folder: str) -> Listing:
        found = []
        for line in split_z(self._ls_tree(folder or ".")):
            details, _, source = line.partition("\t")
            mode, _, digest = details.split()
            found.append(self._file(source, MODES.get(mode, "file"), digest))
        return keyed(folder, found)

    def files_even_if_ignored(self, path: str, markers: Collection[str] = ()) -> Listing:
        return self.files(path)


def keyed(folder: str, files: Iterable[File]) -> dict[str, File]:
    """Files by their paths from `folder`. If `folder` is itself a file, its path is empty."""
    skip = len(folder) + 1 if folder else 0
    return {file.source[skip:]: file for file in files}
