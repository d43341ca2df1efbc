"""Reading and writing git's objects directly, with no checkout and so with no filter."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ci_evals.git.repository import CommandError, Repository, split_z

_UNWRITTEN_REF = b"refs/ci-evals/unwritten"


class Objects:
    """The objects of one repository. Its methods raise `CommandError`."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._reader: Any = None
        self._lock = threading.Lock()

    def entries(self, tree: str, *, recursive: bool = True) -> dict[str, str]:
        """The object ids in a tree, by path. Without `recursive`, a folder's path ends in /."""
        flags = ["-r"] if recursive else []
        found = {}
        for line in split_z(self.repository.run("ls-tree", "-z", "--full-tree", *flags, tree)):
            details, _, path = line.partition("\t")
            _, kind, name = details.split()
            found[f"{path}/" if kind == "tree" else path] = name
        return found

    def fetch(self, blobs: Iterable[str]) -> None:
        """Prefetches blobs. It does nothing here, since an ordinary repository has them all."""

    def blob(self, name: str) -> bytes | None:
        """The content of a blob, or None if the repository lacks it."""
        with self._lock:
            self._reader = self._reader or self.repository.start("cat-file", "--batch")
            self._reader.stdin.write(f"{name}\n".encode())
            self._reader.stdin.flush()
            header = self._reader.stdout.readline().split()
            if not header:
                raise CommandError(f"git stopped while it read the object {name}.")
            return bytes(self._reader.stdout.read(int(header[2]) + 1)[:-1]) if header[2:] else None

    def write_commit(
        self,
        parent: str | None,
        files: Iterable[tuple[str, bytes | None]],
        message: str,
        author: Mapping[str, str],
    ) -> str:
        """A commit of `files` on top of `parent`. A file whose content is None is removed.

        `author` has the variables that name its author. No ref points to the commit.
        """
        identity = self.repository.run("var", "GIT_COMMITTER_IDENT", env=author).strip()

        def stream() -> Iterator[bytes]:
            yield b"commit %b\nmark :1\ncommitter %b\n" % (_UNWRITTEN_REF, identity)
            yield _data(message.encode())
            yield f"from {parent}\n".encode() if parent else b""
            for path, content in files:
                if content is None:
                    yield b"D %b\n" % _quoted(path)
                else:
                    yield b"M 100644 inline %b\n%b" % (_quoted(path), _data(content))
            yield b"\nget-mark :1\nreset %b\n" % _UNWRITTEN_REF

        # Most of what is written is compressed already, so looking for deltas would be wasted.
        with self._writing() as repository:
            commit = repository.run("fast-import", "--quiet", "--depth=0", stdin=stream())
        return commit.decode().strip()

    def without_history(self, commit: str, author: Mapping[str, str]) -> str:
        """A commit with the same files and message as `commit`, and no parent."""
        self.fetch(self.entries(commit).values())
        message = self.repository.text("log", "-1", "--format=%B", commit)
        with self._writing() as repository:
            return repository.text("commit-tree", f"{commit}^{{tree}}", "-m", message, env=author)

    def _writing(self, *, exclusive: bool = False) -> AbstractContextManager[Repository]:
        """The repository to write through. Only one in the cache has a lock of ours."""
        return nullcontext(self.repository)


def _data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)


def _quoted(path: str) -> bytes:
    escaped = path.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return os.fsencode(f'"{escaped}"')
