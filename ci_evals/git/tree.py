"""A project's files as they are on disk, or as they were in a commit."""

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

from ci_evals.errors import UsageError
from ci_evals.git.content import on_disk, read_content
from ci_evals.git.repository import CommandError, Repository, split_z
from ci_evals.git.walk import walk
from ci_evals.model.cell import parents
from ci_evals.model.files import File, Listing, Mode, blob_id

_MODES: dict[str, Mode] = {
    "100644": "file",
    "100755": "executable",
    "120000": "link",
    "160000": "submodule",
}
_PATHS_PER_COMMAND = 500
_OF_AN_EVAL = ("PROMPT.md", "task.toml", "questions.jsonl")
_NOT_EVALS = {"node_modules", "__pycache__"}


class _GitTree:
    """What both kinds of tree share: the project's place in the repository."""

    def __init__(self, project: Path, repository: Repository | None) -> None:
        self._repository = repository
        self._root = repository.root if repository else project
        self._prefix = project.resolve().relative_to(self._root.resolve()).as_posix()

    def source(self, path: str) -> str:
        joined = posixpath.normpath(posixpath.join(self._prefix, path))
        return "" if joined == "." else joined

    def _file(self, source: str, mode: Mode, digest: str) -> File:
        return File(source, mode, digest, self._read)

    def _read(self, file: File) -> bytes:
        return read_content(self._root, self._repository, file)


class CommitTree(_GitTree):
    def __init__(self, project: Path, repository: Repository, commit: str) -> None:
        super().__init__(project, repository)
        self._list = partial(repository.run, "ls-tree", "-r", "-z", "--full-tree", commit, "--")
        self._listed: dict[str, Listing] = {}

    def files(self, path: str) -> Listing:
        folder = self.source(path)
        if folder not in self._listed:
            found = []
            for line in split_z(self._list(folder or ".")):
                details, _, source = line.partition("\t")
                mode, _, digest = details.split()
                found.append(self._file(source, _MODES.get(mode, "file"), digest))
            self._listed[folder] = _keyed(folder, found)
        return self._listed[folder]

    def files_even_if_ignored(self, path: str) -> Listing:
        return self.files(path)


class WorkingTree(_GitTree):
    def __init__(self, project: Path, repository: Repository | None) -> None:
        super().__init__(project, repository)
        self._listed: dict[str, Listing] = {}

    def files(self, path: str) -> Listing:
        self.list_together(path)
        return self._listed[self.source(path)]

    def list_together(self, *paths: str) -> None:
        """Each git command reads the whole index, which a committed store makes large."""
        folders = [each for each in map(self.source, paths) if each not in self._listed]
        known = (
            self._known_to_git(self._repository, folders) if self._repository and folders else []
        )
        for folder in folders:
            if self._repository:
                start = f"{folder}/" if folder else ""
                found = [
                    each for each in known if each.source == folder or each.source.startswith(start)
                ]
            else:
                found = self._walked(folder, despite_ignore=False)
            self._listed[folder] = _keyed(folder, found)

    def files_even_if_ignored(self, path: str) -> Listing:
        folder = self.source(path)
        listed = dict(self.files(path))
        # A submodule, or a clone inside this repository, is a folder that git doesn't list.
        unlisted = [listed.pop(key).source for key in list(listed) if self._is_clone(listed, key)]
        if not (self._root / folder).is_dir():
            return listed
        unlisted += self._unlisted_folders(folder, listed) if listed else [folder]
        for each in unlisted:
            listed |= _keyed(folder, self._walked(each, despite_ignore=True))
        return listed

    def _is_clone(self, listed: Listing, key: str) -> bool:
        file = listed[key]
        return file.mode == "submodule" and (self._root / file.source / ".git").exists()

    def _unlisted_folders(self, folder: str, listed: Listing) -> Iterator[str]:
        """Folders beside the listed evals, in which git lists nothing."""
        evals = {posixpath.dirname(key) for key in listed if posixpath.basename(key) in _OF_AN_EVAL}
        known = {parent for key in listed for parent in parents(key)}
        groups = {each for each in known if evals.isdisjoint([each, *parents(each)])}
        for group in ["", *groups]:
            with os.scandir(self._root / folder / group) as entries:
                names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
            for name in names:
                key = posixpath.join(group, name)
                if key not in known and name not in _NOT_EVALS and not name.startswith("."):
                    yield posixpath.join(folder, key)

    def _walked(self, folder: str, *, despite_ignore: bool) -> list[File]:
        return [
            self._file(source, self._mode_on_disk(source), blob_id(on_disk(self._root / source)))
            for source in walk(self._root, folder, despite_ignore=despite_ignore)
        ]

    def _known_to_git(self, repository: Repository, folders: list[str]) -> list[File]:
        scope = ("-z", "--", *(each or "." for each in folders))
        flags = ("--stage", "-v"), ("--modified", "--others", "--exclude-standard")
        with ThreadPoolExecutor() as pool:
            indexed, edited = pool.map(lambda own: repository.run("ls-files", *own, *scope), flags)
        found: dict[str, File] = {}
        unwatched = []
        for line in split_z(indexed):
            details, _, source = line.partition("\t")
            tag, mode, digest, stage = details.split()
            if stage != "0":
                raise UsageError(f"{source} has a merge conflict. Resolve it first.")
            found[source] = self._file(source, _MODES.get(mode, "file"), digest)
            # Git takes `assume-unchanged` and `skip-worktree` files on trust.
            if tag != "H" and os.path.lexists(self._root / source):
                unwatched.append(source)
        self._refresh(repository, found, {*split_z(edited), *unwatched})
        return list(found.values())

    def _refresh(self, repository: Repository, found: dict[str, File], edited: set[str]) -> None:
        """Replaces the index's entries with what `git add` would make of the `edited` paths."""
        regular: dict[str, Mode] = {}
        for source in edited:
            path = self._root / source
            indexed = found.pop(source, None)
            if path.is_symlink():
                found[source] = self._file(source, "link", blob_id(on_disk(path)))
            elif path.is_file():
                keep = indexed and not self._trusts_modes
                regular[source] = indexed.mode if indexed and keep else self._mode_on_disk(source)
            elif (path / ".git").exists():
                found[source.rstrip("/")] = self._file(source.rstrip("/"), "submodule", "")
        sources = list(regular)
        for start in range(0, len(sources), _PATHS_PER_COMMAND):
            batch = sources[start : start + _PATHS_PER_COMMAND]
            digests = repository.text("hash-object", "--", *batch).split()
            for source, digest in zip(batch, digests, strict=True):
                found[source] = self._file(source, regular[source], digest)

    @cached_property
    def _trusts_modes(self) -> bool:
        assert self._repository
        try:
            return self._repository.text("config", "--type=bool", "core.fileMode") == "true"
        except CommandError:
            return True

    def _mode_on_disk(self, source: str) -> Mode:
        mode = (self._root / source).lstat().st_mode
        if stat.S_ISLNK(mode):
            return "link"
        return "executable" if mode & stat.S_IXUSR else "file"


def _keyed(folder: str, files: Iterable[File]) -> dict[str, File]:
    """Keyed by the path from `folder`: the empty string if `folder` is itself a file."""
    skip = len(folder) + 1 if folder else 0
    return {file.source[skip:]: file for file in files}
