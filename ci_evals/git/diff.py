"""The base commit, and what changed since."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from ci_evals.errors import UsageError
from ci_evals.git.repository import Repository, split_z

if TYPE_CHECKING:
    import git

# Git holds each path of its index against each of these.
_MOST_PATHS = 50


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


def changed_files(repository: Repository, base: str, within: Collection[str]) -> list[str]:
    """What differs between `base` and the index, or between that and the working tree.

    It holds at least all that is at or under the paths `within`.
    """
    if len(within) > _MOST_PATHS:
        within = {path.partition("/")[0] for path in within}
    return _differing(repository, base, [f":(literal){path}" for path in within]) if within else []


def changed_apart_from(repository: Repository, base: str, folder: str) -> list[str]:
    return _differing(repository, base, [f":(exclude,literal){folder}"])


def _differing(repository: Repository, base: str, pathspecs: list[str]) -> list[str]:
    diff = ("--name-only", "--no-renames", "--no-ext-diff")
    with _opened(repository) as opened, ThreadPoolExecutor() as pool:
        # In two steps, since `git diff BASE -- PATH` can take a time that grows with the square
        # of the rest of the index: over a minute beside a store of 80,000 trials.
        answers = [
            pool.submit(ask, *flags, "-z", "--", *pathspecs, stdout_as_string=False)
            for ask, *flags in (
                (opened.git.diff, *diff, "--cached", base),
                (opened.git.diff, *diff),
                (opened.git.ls_files, "--others", "--exclude-standard"),
            )
        ]
        return sorted({path for each in answers for path in split_z(each.result())})
