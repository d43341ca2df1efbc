"""Git's objects, with no checkout and so with no filter: reading, writing, fetching and pushing."""

import os
import threading
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ci_evals.git.repository import CommandError, Repository, split_z

_UNWRITTEN_REF = b"refs/ci-evals/unwritten"
Config = list[tuple[str, str]]
"""Git settings, as keys and values. A key may repeat."""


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


class Remote(Objects):
    """A repository, connected to its remote `name`. Its methods raise `CommandError`."""

    def __init__(
        self, repository: Repository, environment: Mapping[str, str], name: str = "origin"
    ) -> None:
        super().__init__(repository)
        self._name, self._environment = name, environment
        self._tracking_refs = f"refs/remotes/{name}"
        self._config: Config = []

    @property
    def exists(self) -> bool:
        return self._name in self.repository.text("remote").split()

    @property
    def shallow(self) -> bool:
        return self.repository.text("rev-parse", "--is-shallow-repository") == "true"

    def fetch_branch(self, branch: str, depth: int = 1) -> str | None:
        """Fetches a branch, and returns its tip, or None if there is no such branch."""
        tracking = f"{self._tracking_refs}/{branch}"
        try:
            self.fetch_commit(f"+refs/heads/{branch}:{tracking}", depth)
        except CommandError as error:
            if "couldn't find remote ref" in str(error):
                return None
            raise
        return self.repository.commit(tracking)

    def fetch_commit(self, refspec: str, depth: int = 1) -> None:
        # A depth would make a full clone shallow.
        self._fetch(*([f"--depth={depth}"] if self.shallow else []), refspec)

    def push(self, commit: str, ref: str, replacing: str | None = None) -> None:
        """Pushes a commit. It forces the push only if the ref is still at `replacing`."""
        lease = [f"--force-with-lease={ref}:{replacing}"] if replacing else []
        self._connect("push", "--no-verify", "--no-thin", *lease, self._name, f"{commit}:{ref}")

    def _fetch(
        self, *arguments: str, config: Iterable[tuple[str, str]] = (), stdin: bytes = b""
    ) -> None:
        command = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", self._name)
        env = git_environment(self._environment, [*self._config, *config])
        # Blobs, which are named on stdin, change no ref, so several such fetches can run at once.
        with self._writing(exclusive=not stdin) as repository:
            repository.run(*command, *arguments, env=env, stdin=stdin)

    def _connect(self, *arguments: str) -> bytes:
        return self.repository.run(*arguments, env=git_environment(self._environment, self._config))


def git_environment(
    environment: Mapping[str, str], config: Iterable[tuple[str, str]] = ()
) -> dict[str, str]:
    """Gives git some config, and the job's token, without putting either on disk or in argv."""
    env, config = {"GIT_TERMINAL_PROMPT": "0"}, list(config)
    token, server = environment.get("GITHUB_TOKEN"), environment.get("GITHUB_SERVER_URL")
    if token and server:
        login = b64encode(f"x-access-token:{token}".encode()).decode()
        # The empty value drops a header that the checkout left, since two would be refused.
        key = f"http.{server.rstrip('/')}/.extraheader"
        config += [(key, ""), (key, f"Authorization: Basic {login}")]
    first = int(environment.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(config, first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env | {"GIT_CONFIG_COUNT": str(first + len(config))}
