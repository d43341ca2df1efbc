"""Finding the repository, and running git's plumbing in it."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ci_evals.errors import UsageError


class CommandError(Exception):
    """A git command failed. The message is what git said."""


@dataclass(frozen=True)
class Repository:
    root: Path

    def run(self, *arguments: str, env: dict[str, str] | None = None, stdin: bytes = b"") -> bytes:
        """The output of a git command. Paths in `arguments` are names, never patterns."""
        command = ["git", "--literal-pathspecs", *arguments]
        env = {**os.environ, "LC_ALL": "C", **(env or {})}
        try:
            done = subprocess.run(
                command,
                cwd=self.root,
                env=env,
                input=stdin,
                capture_output=True,
                check=False,
            )
        except FileNotFoundError:
            raise CommandError("git is not installed. Install it.") from None
        if done.returncode:
            raise CommandError(done.stderr.decode(errors="replace").strip())
        return done.stdout

    def text(self, *arguments: str, env: dict[str, str] | None = None) -> str:
        return os.fsdecode(self.run(*arguments, env=env)).strip()

    def commit(self, ref: str) -> str | None:
        try:
            return self.text("rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")
        except CommandError:
            return None


def find_repository(folder: Path) -> Repository | None:
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    try:
        return Repository(Path(Repository(folder).text("rev-parse", "--show-toplevel")))
    except CommandError as error:
        # Walking the folder instead would quietly copy ignored files and change fingerprints.
        raise UsageError(f"git can't read the repository at {folder}: {error}") from None


def split_z(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def default_branch(repository: Repository) -> str:
    with suppress(CommandError):
        return repository.text("symbolic-ref", "refs/remotes/origin/HEAD").split("/", 3)[3]
    for name in ("main", "master"):
        if repository.commit(f"refs/heads/{name}"):
            return name
    with suppress(CommandError):
        return repository.text("symbolic-ref", "--short", "HEAD")
    return "main"
