"""A partial clone of a remote, kept in the cache, which fetches blobs on demand.

It is a repository of its own, because a partial fetch would change the config of the user's.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from ci_evals.git.locking import locked
from ci_evals.git.remote import Config, Remote
from ci_evals.git.repository import CommandError, Repository, split_z
from ci_evals.model.digest import digest

MIRRORS_FOLDER = "mirrors"
WHOLE_HISTORY = 2**31 - 1
_CONNECTION_KEYS = r"^(http|credential|url|ssh|protocol|remote)\.|^core\.(sshcommand|askpass)$"
_CHECKOUT_ONLY_KEYS = (".fetch", ".push", ".mirror", ".promisor", ".partialclonefilter")
_FILTER = "blob:none"
_GONE = re.compile("not our ref|did not send all necessary objects|unadvertised object")


class Mirror(Remote):
    """A partial clone of one remote of `checkout`. Its methods raise `CommandError`."""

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
        return locked(self.repository, self._folder, lock_file, exclusive=exclusive)


def _config(repository: Repository) -> Config:
    """The config that says where remotes are, and how to sign in to them."""
    with suppress(CommandError):
        lines = split_z(repository.run("config", "-z", "--get-regexp", _CONNECTION_KEYS))
        return [(k, v if stated else "true") for k, stated, v in (e.partition("\n") for e in lines)]
    return []
