"""Reading exactly the bytes that a listing's digest stands for."""

import hashlib
import os
import re
from pathlib import Path

from ci_evals.errors import UsageError
from ci_evals.git.repository import CommandError, Repository, split_z
from ci_evals.model.listing import File, blob_id

LARGEST_FILE = 512 << 20
_LFS_POINTER = re.compile(rb"\Aversion https://git-lfs\S+\noid sha256:([0-9a-f]{64})\n")


def on_disk(path: Path | str) -> bytes:
    """A file's content as git would store it: for a symbolic link, its target."""
    if os.path.islink(path):
        return os.fsencode(os.readlink(path))
    with open(path, "rb", buffering=0) as file:
        return file.read()


def read_content(root: Path, repository: Repository | None, file: File) -> bytes:
    """The bytes that a file's digest stands for.

    They come from the disk, which is quick, if it still holds them, and else from git.
    """
    path = f"{root}/{file.source}"
    try:
        if os.lstat(path).st_size > LARGEST_FILE:
            raise UsageError(
                f"{file.source} is over {LARGEST_FILE >> 20} MB. Leave it out with `exclude` or "
                ".gitignore, and fetch it in `setup`."
            )
        found = on_disk(path)
    except OSError:
        found = b""
    content = _matching(found, file.digest)
    if content is None:
        content = _from_git(repository, file, found)
    pointer = _LFS_POINTER.match(content)
    if pointer is None:
        return content
    if hashlib.sha256(found).hexdigest() == pointer[1].decode():
        return found
    raise UsageError(
        f"{file.source} is a Git LFS pointer, not the file itself. Run `git lfs pull` "
        "(in Actions, give actions/checkout `lfs: true`)."
    )


def _matching(found: bytes, digest: str) -> bytes | None:
    if blob_id(found) == digest:
        return found
    # A checkout with autocrlf has other line ends than the blob.
    normalised = found.replace(b"\r\n", b"\n")
    return normalised if blob_id(normalised) == digest else None


def _from_git(repository: Repository | None, file: File, found: bytes) -> bytes:
    try:
        if repository:
            driver = split_z(repository.run("check-attr", "-z", "filter", "--", file.source))[2]
            if driver in ("unspecified", "unset", "lfs") or file.mode == "link":
                return repository.run("cat-file", "blob", file.digest)
            # With a filter such as git-crypt, the blob is not what anyone works on.
            path = f"--path={file.source}"
            stored_as = repository.run("hash-object", "--stdin", path, stdin=found)
            if stored_as.decode().strip() == file.digest:
                return found
            return repository.run("cat-file", "--filters", path, file.digest)
    except CommandError:
        pass
    raise UsageError(f"{file.source} changed after it was fingerprinted. Run the command again.")
