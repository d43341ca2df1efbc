"""A patch as a unified diff."""

import difflib
import io
from collections.abc import Iterator
from os import fsencode

from ci_evals.runner.patch import Patch
from ci_evals.sandbox.scan import Scan
from ci_evals.sandbox.transfer import Entry

_LARGEST_DIFF = 2 << 20
_LARGEST_DIFFED_FILE = 256 << 10


def unified_diff(patch: Patch, baseline: Scan) -> bytes:
    """For people to read. Grading uses the patch itself."""
    text = bytearray()
    for path in patch.paths:
        if len(text) > _LARGEST_DIFF:
            return bytes(text) + b"[further files left out]\n"
        before = baseline.items.get(path)
        if before and before.size > _LARGEST_DIFFED_FILE:
            text += fsencode(f"diff --git a/{path} b/{path}\nLarge files differ\n")
            continue
        old, new = baseline.entry(path) if before else None, patch.files.get(path)
        old, new = (each if each and each.kind != "folder" else None for each in (old, new))
        if old or new:
            text += b"".join(_file_diff(fsencode(path), old, new))
    return bytes(text)


def _file_diff(path: bytes, old: Entry | None, new: Entry | None) -> Iterator[bytes]:
    yield b"diff --git a/%s b/%s\n" % (path, path)
    if old and new and _git_mode(old) != _git_mode(new):
        yield b"old mode %s\nnew mode %s\n" % (_git_mode(old), _git_mode(new))
    elif new and not old:
        yield b"new file mode %s\n" % _git_mode(new)
    elif old and not new:
        yield b"deleted file mode %s\n" % _git_mode(old)
    contents = [each.content if each else b"" for each in (old, new)]
    if any(b"\0" in each or len(each) > _LARGEST_DIFFED_FILE for each in contents):
        yield b"Binary or large files differ\n"
        return
    names = b"a/" + path if old else b"/dev/null", b"b/" + path if new else b"/dev/null"
    before, after = (io.BytesIO(each).readlines() for each in contents)
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, *names):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _git_mode(entry: Entry) -> bytes:
    return b"120000" if entry.kind == "link" else b"100755" if entry.mode & 0o100 else b"100644"
