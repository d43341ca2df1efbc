"""Locking a repository in the cache, and cleaning up after a git process that was killed."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ci_evals.git.repository import Repository

# Git refuses to work while one of its own lock files exists. The others only waste disk space.
_LEFTOVERS = (
    *("**/*.lock", "packed-refs.new", "shallow_*", "fast_import_crash_*"),
    *("objects/**/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.keep"),
)


@contextmanager
def locked(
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
