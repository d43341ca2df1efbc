"""Finding the repository, the base commit and what changed since."""

import os
from dataclasses import dataclass
from pathlib import Path

from ci_evals.errors import UsageError

# Without this, importing GitPython fails on a machine that has no git.
os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")

import git

CommandError = git.exc.CommandError


@dataclass(frozen=True)
class Repository:
    root: Path

    def run(self, *arguments: str, env: dict[str, str] | None = None) -> bytes:
        """The output of a git command. Paths in `arguments` are names, never patterns."""
        output: bytes = git.Git(self.root).execute(
            ["git", "--literal-pathspecs", *arguments],
            stdout_as_string=False,
            strip_newline_in_stdout=False,
            env=env,
        )
        return output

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
        raise UsageError(f"git can't read the repository at {folder}: {complaint(error)}") from None


def merge_base(repository: Repository | None, ref: str) -> str:
    """Where HEAD left `ref`, so that later commits on the base branch don't count as changes."""
    if repository is None:
        raise UsageError(f"--base {ref} needs a git repository. Run `git init`, or drop --base.")
    commit = repository.commit(ref)
    if commit is None:
        raise UsageError(
            f"The base `{ref}` is not a commit in this repository. Check the name, or fetch it "
            "(in Actions, give actions/checkout `fetch-depth: 0`)."
        )
    try:
        return repository.text("merge-base", commit, "HEAD")
    except CommandError:
        raise UsageError(
            f"The base `{ref}` shares no history with HEAD. If this clone is shallow, run "
            "`git fetch --unshallow` (in Actions, give actions/checkout `fetch-depth: 0`)."
        ) from None


def changed_files(repository: Repository, base: str) -> list[str]:
    """Every path that differs between `base` and the working tree, uncommitted edits included."""
    tracked = repository.run("diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", base)
    untracked = repository.run("ls-files", "--others", "--exclude-standard", "-z")
    return sorted({*split_z(tracked), *split_z(untracked)})


def split_z(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def complaint(error: CommandError) -> str:
    """What git said, without GitPython's framing."""
    return str(error.stderr).strip().removeprefix("stderr: '").removesuffix("'") or str(error)
