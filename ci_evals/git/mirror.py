"""A partial copy of a remote, kept in the cache, which fetches a file only when it is asked for.

It is a repository of its own, because a partial fetch would change the config of the user's.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ci_evals.git.objects import Objects
from ci_evals.git.remote import git_environment
from ci_evals.git.repository import CommandError, Repository, split_z
from ci_evals.model.digest import digest

MIRRORS_FOLDER = "mirrors"
WHOLE_HISTORY = 2**31 - 1
_OF_CONNECTING = r"^(http|credential|url|ssh|protocol|remote)\.|^core\.(sshcommand|askpass)$"
_OF_THE_CHECKOUT = (".fetch", ".push", ".mirror", ".promisor", ".partialclonefilter")
_FILTER = "blob:none"
_GONE = re.compile("not our ref|did not send all necessary objects|unadvertised object")


class Mirror(Objects):
    """A partial copy of one remote of `checkout`. Its methods raise `CommandError`."""

    def __init__(
        self, checkout: Repository, remote: str, environment: Mapping[str, str], cache: Path
    ) -> None:
        url = checkout.text("remote", "get-url", remote)
        on_disk = url.startswith("file://") or ":" not in url
        name = digest(url if ":" in url else str(checkout.root / url))
        folder = cache / MIRRORS_FOLDER / name
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Commands start in the checkout, so that a relative URL means what it does there.
        super().__init__(Repository(checkout.root, {"GIT_DIR": str(folder.resolve())}))
        self._remote, self._environment = remote, environment
        self._writing = FileLock(f"{folder}.lock")
        with self._writing:
            if not Path(folder, "objects").is_dir():
                self.repository.run("init", "--quiet", "--bare", "--template=")
        shared = _config(self.repository)
        self._config = [
            (key, value)
            for key, value in _config(checkout)
            if (key, value) not in shared and not key.endswith(_OF_THE_CHECKOUT)
        ]
        if on_disk:
            # A server such as GitHub filters of its own accord, and a folder only if it is told to.
            program = "git -c uploadpack.allowFilter=true upload-pack"
            self._config.append((f"remote.{remote}.uploadpack", program))

    def fetch_branch(self, branch: str, depth: int = 1) -> str | None:
        """Fetches a branch's commits and folders. Returns its tip, or None if there is none."""
        ref = f"refs/heads/{branch}"
        with self._writing:
            try:
                self._fetch(f"--depth={depth}", f"+{ref}:{ref}")
            except CommandError as error:
                if "couldn't find remote ref" in str(error):
                    return None
                raise
            return self.repository.commit(ref)

    def fetch(self, blobs: Iterable[str]) -> None:
        """Fetches, in one request, those of some blobs that it lacks and the remote still has."""
        asked = "".join(f"{each}\n" for each in dict.fromkeys(blobs)).encode()
        found = self.repository.run("cat-file", "--batch-check", stdin=asked) if asked else b""
        lacking = re.findall(rb"(?m)^(\S+) missing$", found)
        try:
            if lacking:
                self._fetch("--stdin", stdin=b"\n".join(lacking))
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
        return self._connect("ls-remote", self._remote, f"{prefix}*").decode().split()[1::2]

    def push(self, commit: str, ref: str, replacing: str | None = None) -> None:
        """Pushes a commit. It forces the push only if the ref is still at `replacing`."""
        lease = [f"--force-with-lease={ref}:{replacing}"] if replacing else []
        self._connect("push", "--no-verify", "--no-thin", *lease, self._remote, f"{commit}:{ref}")

    def delete(self, refs: list[str]) -> None:
        for start in range(0, len(refs), 200):
            self._connect("push", "--no-verify", "--delete", self._remote, *refs[start:][:200])

    def _fetch(self, *arguments: str, stdin: bytes = b"") -> None:
        # Only while it fetches is it a partial clone. Otherwise git would fetch each missing blob
        # by itself, whenever it is asked whether it has it.
        partial = [
            (f"remote.{self._remote}.promisor", "true"),
            (f"remote.{self._remote}.partialclonefilter", _FILTER),
            ("fetch.negotiationAlgorithm", "noop" if stdin else "default"),
        ]
        quietly = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
        command = ("fetch", *quietly, f"--filter={_FILTER}", self._remote, *arguments)
        self._connect(*command, config=partial, stdin=stdin)

    def _connect(
        self, *arguments: str, config: Iterable[tuple[str, str]] = (), stdin: bytes = b""
    ) -> bytes:
        env = git_environment(self._environment, [*self._config, *config])
        return self.repository.run(*arguments, env=env, stdin=stdin)


def _config(repository: Repository) -> list[tuple[str, str]]:
    """The config that says where remotes are, and how to sign in to them."""
    with suppress(CommandError):
        lines = split_z(repository.run("config", "-z", "--get-regexp", _OF_CONNECTING))
        return [(k, v if stated else "true") for k, stated, v in (e.partition("\n") for e in lines)]
    return []
