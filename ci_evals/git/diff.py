"""The base commit, and what changed since."""

from typing import TYPE_CHECKING

from ci_evals.errors import UsageError
from ci_evals.git.repository import Repository, split_z

if TYPE_CHECKING:
    import git


def _opened(repository: Repository) -> "git.Repo":
    import git  # Slow to load, and only a plan with a base needs it.

    return git.Repo(repository.root)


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
    with _opened(repository) as opened:
        if repository.commit("HEAD") and (found := opened.merge_base(commit, "HEAD")):
            return str(found[0])
    raise UsageError(
        f"The base `{ref}` shares no history with HEAD. If this clone is shallow, run "
        "`git fetch --unshallow` (in Actions, give actions/checkout `fetch-depth: 0`)."
    )


def changed_files(repository: Repository, base: str, apart_from: str) -> list[str]:
    """Every path that differs between `base` and the working tree, uncommitted edits included.

    `apart_from` is a folder that git needn't look into.
    """
    scope = ("--", f":(exclude,literal){apart_from}")
    with _opened(repository) as opened:
        flags = ("--name-only", "--no-renames", "--no-ext-diff", "-z")
        tracked = opened.git.diff(*flags, base, *scope, stdout_as_string=False)
        untracked = opened.git.ls_files(
            "--others", "--exclude-standard", "-z", *scope, stdout_as_string=False
        )
    return sorted({*split_z(tracked), *split_z(untracked)})
