"""The base commit, and what changed since."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ci_evals.errors import UsageError
from ci_evals.git.repository import CommandError, Repository, split_z

# Git matches every path in its index against every pathspec, so many are slow.
_MAX_PATHSPECS = 50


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
    with suppress(CommandError):
        return repository.text("merge-base", commit, "HEAD")
    raise UsageError(
        f"The base `{ref}` shares no history with HEAD. If this clone is shallow, run "
        "`git fetch --unshallow` (in Actions, give actions/checkout `fetch-depth: 0`)."
    )


def changed_files(repository: Repository, base: str, within: Collection[str]) -> list[str]:
    """The paths that differ between `base`, the index and the working tree.

    It lists every change at or under the paths `within`, and may list others.
    """
    if len(within) > _MAX_PATHSPECS:
        within = {path.partition("/")[0] for path in within}
    return _differing(repository, base, [f":(literal){path}" for path in within]) if within else []


def changed_apart_from(repository: Repository, base: str, folder: str) -> list[str]:
    return _differing(repository, base, [f":(exclude,literal){folder}"])


def _differing(repository: Repository, base: str, pathspecs: list[str]) -> list[str]:
    diff = ("diff", "--name-only", "--no-renames", "--no-ext-diff")
    # In two steps, since `git diff BASE -- PATH` can take a time that grows with the square of the
    # rest of the index: over a minute beside a store of 80,000 trials.
    commands = ((*diff, "--cached", base), diff, ("ls-files", "--others", "--exclude-standard"))

    def run(command: tuple[str, ...]) -> bytes:
        return repository.run(*command, "-z", "--", *pathspecs, env={"GIT_LITERAL_PATHSPECS": "0"})

    with ThreadPoolExecutor() as pool:
        return sorted({path for output in pool.map(run, commands) for path in split_z(output)})
