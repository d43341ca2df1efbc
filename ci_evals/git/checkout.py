"""A shallow copy of another repository, kept in the cache."""

import os
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ci_evals.errors import FetchError
from ci_evals.git.locking import locked
from ci_evals.git.remote import git_environment
from ci_evals.git.repository import CommandError, Repository
from ci_evals.git.tree import CommitTree
from ci_evals.model.digest import digest
from ci_evals.model.listing import Listing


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
        with locked(Repository(folder), folder / ".git", lock_file, exclusive=True) as repository:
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
