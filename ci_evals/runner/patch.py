"""All that an agent changed in the workspace, as whole files, so that it always applies."""

import io
import json
import tarfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import fsencode
from pathlib import Path

from ci_evals.errors import GraderError
from ci_evals.sandbox.protocol import Sandbox
from ci_evals.sandbox.scan import Scan, TooLarge, inside, scanned
from ci_evals.sandbox.transfer import Entry, archive, put_over
from ci_evals.store.compression import compress, decompress

LARGEST_PATCH = 64 << 20
_MOST_PATHS = 50_000
_FILES, _DELETED = "files/", "deleted.json"


@dataclass(frozen=True)
class Patch:
    files: Mapping[str, Entry] = field(default_factory=dict)
    deleted: tuple[str, ...] = ()

    @property
    def paths(self) -> list[str]:
        return sorted([*self.files, *self.deleted])


def take_patch(
    sandbox: Sandbox, baseline: Scan, spool: Path, scrub: Callable[[bytes], bytes]
) -> Patch:
    """Raises `TooLarge`."""
    limit = baseline.archive.stat().st_size + 1024 * len(baseline.items) + 3 * LARGEST_PATCH
    with scanned(sandbox, spool, limit, timed=True) as after:
        changed = [path for path, item in after.items.items() if baseline.items.get(path) != item]
        if sum(after.items[path].size for path in changed) > LARGEST_PATCH:
            raise TooLarge(f"more than {LARGEST_PATCH >> 20} MB")
        if len(changed) > _MOST_PATHS:
            raise TooLarge(f"more than {_MOST_PATHS:,} files")
        # `make` goes by which file is newer, so that is kept.
        times = sorted({after.items[path].modified for path in changed})
        order = {time: number for number, time in enumerate(times)}
        files = {
            path: replace(after.entry(path), order=order[after.items[path].modified])
            for path in changed
        }
        return Patch(
            {path: replace(entry, content=scrub(entry.content)) for path, entry in files.items()},
            tuple(sorted(baseline.items.keys() - after.items.keys())),
        )


def apply_patch(sandbox: Sandbox, patch: Patch) -> None:
    put_over(sandbox, patch.files, patch.deleted)


def encode_patch(patch: Patch) -> bytes:
    files = {_FILES + path: entry for path, entry in patch.files.items()}
    return compress(archive({_DELETED: Entry(json.dumps(patch.deleted).encode()), **files}))


def decode_patch(content: bytes) -> Patch:
    files: dict[str, Entry] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(decompress(content)), mode="r:") as tar:
            for member in tar:
                mode, order = member.mode & 0o777, min(max(0, int(member.mtime)), _MOST_PATHS)
                if member.issym():
                    files[member.name] = Entry(fsencode(member.linkname), "link", mode)
                elif member.isdir():
                    files[member.name] = Entry(b"", "folder", mode)
                elif member.isreg() and not member.issparse() and (file := tar.extractfile(member)):
                    files[member.name] = Entry(file.read(), "file", mode, order)
        deleted = tuple(json.loads(files.pop(_DELETED).content))
        patch = Patch({name.removeprefix(_FILES): each for name, each in files.items()}, deleted)
        if any(inside(path) != path for path in patch.paths):
            raise ValueError("a path leads out of the workspace")
    except (
        tarfile.TarError,
        ValueError,
        KeyError,
        TypeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise GraderError(f"The stored patch is damaged ({error}). Restore it from git.") from None
    return patch
