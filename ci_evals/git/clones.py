"""The repositories in the cache: shallow clones of others, and mirrors of the user's remotes."""

import fcntl
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ci_evals.errors import FetchError
from ci_evals.git.remote import Config, Remote, git_environment
from ci_evals.git.repository import CommandError, Repository, split_z
from ci_evals.git.tree import CommitTree
from ci_evals.model.digest import digest
from ci_evals.model.listing import Listing

MIRRORS_FOLDER = "mirrors"
WHOLE_HISTORY = 2**31 - 1
_CONNECTION_KEYS = r"^(http|credential|url|ssh|protocol|remote)\.|^core\.(sshcommand|askpass)$"
_CHECKOUT_ONLY_KEYS = (".fetch", ".push", ".mirror", ".promisor", ".partialclonefilter")
_FILTER = "blob:none"
_GONE = re.compile("not our ref|did not send all necessary objects|unadvertised object")
# Git refuses to work while one of its own lock files exists. The others only waste disk space.
_LEFTOVERS = (
    *("**/*.lock", "packed-refs.new", "shallow_*", "fast_import_crash_*"),
    *("objects/**/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.keep"),
)


@dataclass(frozen=True)
class Clone:
    """One commit of another repository, in the cache."""

    repository: Repository
    commit: str

    def files(self, path: str) -> Listing:
        return CommitTree(self.repository.root, self.repository, self.commit).files(path)

    def archive(self, without: Collection[str]) -> bytes:
        """The commit's files, less those in `without`, as a tar stream with no history."""
        with TemporaryDirectory() as folder:
            env = {"GIT_INDEX_FILE": f"{folder}/index"}
            self.repository.run("read-tree", self.commit, env=env)
            names = os.fsencode("".join(f"{each}\0" for each in without))
            remove = ("update-index", "--force-remove", "-z", "--stdin")
            self.repository.run(*remove, env=env, stdin=names)
            tree = self.repository.text("write-tree", env=env)
        return self.repository.run("archive", "--format=tar", tree)


def clone(
    url: str,
    ref: str,
    path: str,
    cache: Path,
    environment: Mapping[str, str],
    *,
    refresh: bool = False,
) -> Clone:
    """Fetches only the files under `path`. Without `refresh`, a ref is fetched only once."""
    folder = cache / "repositories" / digest([url, path])
    lock_file, local_ref = folder.with_suffix(".lock"), f"refs/fetched/{digest(ref)}"
    try:
        with _locked(Repository(folder), folder / ".git", lock_file, exclusive=True) as repository:
            if not folder.is_dir():
                _create(folder, url, path)
            if refresh or not repository.commit(local_ref):
                commit = _fetch(repository, ref, git_environment(environment), sparse=path != ".")
                for name in (local_ref, f"refs/fetched/{digest(commit)}"):
                    repository.run("update-ref", name, commit)
            return Clone(Repository(folder), repository.text("rev-parse", local_ref))
    except CommandError as error:
        shown = re.sub(r"//[^/@]*@", "//", url)
        raise FetchError(
            f"Could not fetch `{ref}` of {shown}: {error}\nCheck the URL, and that the "
            "ref is a branch, a tag or a full commit id."
        ) from None


def _create(folder: Path, url: str, path: str) -> None:
    new = Repository(folder.with_suffix(".new"))
    shutil.rmtree(new.root, ignore_errors=True)  # A killed process may have left it.
    new.root.mkdir()
    new.run("init", "--quiet", "--template=")
    new.run("remote", "add", "--", "origin", url)
    (new.root / ".git/info").mkdir()
    # Its own attributes would drop or rewrite files on the way out.
    (new.root / ".git/info/attributes").write_text("* -export-ignore -export-subst -text -filter\n")
    if path != ".":
        new.run("config", "core.sparseCheckout", "true")
        (new.root / ".git/info/sparse-checkout").write_text(f"/{path}/\n")
    new.root.rename(folder)


def _fetch(repository: Repository, ref: str, env: dict[str, str], *, sparse: bool) -> str:
    flags = ["--quiet", "--depth=1", "--no-tags"]
    if sparse:
        flags.append("--filter=blob:none")
    repository.run("fetch", *flags, "--end-of-options", "origin", ref, env=env)
    commit = repository.text("rev-parse", "FETCH_HEAD^{commit}")
    if sparse:
        # This fetches the wanted files, all in one request.
        repository.run(
            "-c", "core.hooksPath=/dev/null", "checkout", "-qf", "--detach", commit, env=env
        )
    return commit


class Mirror(Remote):
    """A partial clone of one remote of `checkout`, which fetches blobs on demand.

    It is a repository of its own, because a partial fetch would change the config of the user's.
    """

    def __init__(
        self, checkout: Repository, remote: str, environment: Mapping[str, str], cache: Path
    ) -> None:
        url = checkout.text("remote", "get-url", remote)
        on_disk = url.startswith("file://") or ":" not in url
        name = digest(url if ":" in url else str(checkout.root / url))
        self._folder = (cache / MIRRORS_FOLDER / name).resolve()
        # Commands start in the checkout, so that a relative URL means what it does there.
        repository = Repository(checkout.root, {"GIT_DIR": str(self._folder)})
        super().__init__(repository, environment, remote)
        self._tracking_refs = "refs/heads"
        with self._writing(exclusive=True) as repository:
            # This also completes an `init` that was killed.
            if not all((self._folder / each).exists() for each in ("HEAD", "refs", "objects/pack")):
                repository.run("init", "--quiet", "--bare", "--template=")
        shared = _config(self.repository)
        self._config = [
            (key, value)
            for key, value in _config(checkout)
            if (key, value) not in shared and not key.endswith(_CHECKOUT_ONLY_KEYS)
        ]
        if on_disk:
            # A server such as GitHub allows filters by default, but a local repository does not.
            program = "git -c uploadpack.allowFilter=true upload-pack"
            self._config.append((f"remote.{remote}.uploadpack", program))

    def fetch_commit(self, refspec: str, depth: int = 1) -> None:
        """Fetches commits and their trees, but no blobs."""
        self._fetch_partially(f"--depth={depth}", refspec)

    def fetch(self, blobs: Iterable[str]) -> None:
        """Fetches the missing ones of `blobs` in one request. Some may be gone from the remote."""
        asked = "".join(f"{each}\n" for each in dict.fromkeys(blobs)).encode()
        found = self.repository.run("cat-file", "--batch-check", stdin=asked) if asked else b""
        missing = re.findall(rb"(?m)^(\S+) missing$", found)
        try:
            if missing:
                self._fetch_partially("--stdin", stdin=b"\n".join(missing))
        except CommandError as error:
            # One that is gone fails them all. `blob` then asks for each by itself.
            if not _GONE.search(str(error)):
                raise

    def blob(self, name: str) -> bytes | None:
        if (content := super().blob(name)) is not None:
            return content
        self.fetch([name])
        return super().blob(name)

    def refs(self, prefix: str) -> list[str]:
        """The remote's refs that start with `prefix`."""
        return self._connect("ls-remote", self._name, f"{prefix}*").decode().split()[1::2]

    def delete(self, refs: list[str]) -> None:
        """Deletes refs on the remote."""
        for start in range(0, len(refs), 200):
            self._connect("push", "--no-verify", "--delete", self._name, *refs[start:][:200])

    def _fetch_partially(self, *arguments: str, stdin: bytes = b"") -> None:
        # It is a partial clone only while it fetches. Otherwise git would fetch each missing blob
        # by itself, whenever it is asked whether it has it.
        config = [
            (f"remote.{self._name}.promisor", "true"),
            (f"remote.{self._name}.partialclonefilter", _FILTER),
            ("fetch.negotiationAlgorithm", "noop" if stdin else "default"),
        ]
        flags = ("--no-write-fetch-head", f"--filter={_FILTER}")
        self._fetch(*flags, *arguments, config=config, stdin=stdin)

    def _writing(self, *, exclusive: bool = False) -> AbstractContextManager[Repository]:
        lock_file = self._folder.with_suffix(".lock")
        return _locked(self.repository, self._folder, lock_file, exclusive=exclusive)


def _config(repository: Repository) -> Config:
    """The config that says where remotes are, and how to sign in to them."""
    with suppress(CommandError):
        lines = split_z(repository.run("config", "-z", "--get-regexp", _CONNECTION_KEYS))
        return [(k, v if stated else "true") for k, stated, v in (e.partition("\n") for e in lines)]
    return []


@contextmanager
def _locked(
    repository: Repository, git_dir: Path, lock_file: Path, *, exclusive: bool
) -> Iterator[Repository]:
    """Takes a file lock, and yields the repository to write through while it is held.

    Every writer must hold the lock; a shared one is enough for adding objects. Git inherits it, so
    it stays held while git outlives a killed parent. The holder of an exclusive lock therefore
    knows that any lock or temporary file in `git_dir` is stale, and removes it.
    """
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with lock_file.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        if exclusive:
            for path in [path for pattern in _LEFTOVERS for path in git_dir.glob(pattern)]:
                path.unlink(missing_ok=True)
        # Closing the file isn't enough, since a daemon that git started, such as its credential
        # cache, has inherited it too. After an interrupt git may still be running, and keeps it.
        try:
            yield replace(repository, inherited_fds=(file.fileno(),))
        except Exception:
            fcntl.flock(file, fcntl.LOCK_UN)
            raise
        fcntl.flock(file, fcntl.LOCK_UN)
