"""Files go in as a tar stream that the sandbox unpacks itself, so no link can lead to the host."""

import io
import tarfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import fsdecode
from shlex import quote
from typing import Literal

from ci_evals.config.text import as_utf8
from ci_evals.model.listing import Listing, parents
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.protocol import Sandbox

_LONGEST_STEP_NS, _LONGEST_SPAN_NS = 10**6, 20 * 10**6


@dataclass(frozen=True)
class Entry:
    """A file, link or folder with its content, on its way into or out of a sandbox."""

    content: bytes = b""
    """For a link, its target."""
    kind: Literal["file", "link", "folder"] = "file"
    mode: int = 0o644
    order: int = field(default=0, compare=False)
    """Files of a higher order get a later modification time."""


def entries(listing: Listing) -> dict[str, Entry]:
    return {
        path: Entry(
            file.read(),
            "link" if file.mode == "link" else "file",
            0o755 if file.mode == "executable" else 0o644,
        )
        for path, file in listing.items()
    }


def with_runnable_scripts(files: Mapping[str, Entry]) -> dict[str, Entry]:
    """The same files, with solve.sh and test.sh made executable and given Unix line ends.

    A shell script that was saved with Windows line ends fails in ways that don't say so.
    """
    return {
        path: Entry(as_utf8(entry.content).replace(b"\r\n", b"\n"), mode=0o755)
        if path in ("solve.sh", "test.sh") and entry.kind == "file"
        else entry
        for path, entry in files.items()
    }


def archive(files: Mapping[str, Entry], now_ns: int | None = None) -> bytes:
    """Files as a tar archive, whose times end at `now_ns`.

    Without `now_ns`, each file's time is its `order`, in seconds.
    """
    buffer, last = io.BytesIO(), max((each.order for each in files.values()), default=0)
    step = min(_LONGEST_STEP_NS, _LONGEST_SPAN_NS // (last or 1))
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path, entry in sorted(files.items()):
            info = tarfile.TarInfo(path)
            info.mode, info.mtime = entry.mode, entry.order
            if now_ns:
                info.mtime = -(-now_ns // 10**9)
                _add_exact_time(tar, now_ns - (last - entry.order) * step)
            if entry.kind == "file":
                info.size = len(entry.content)
            elif entry.kind == "link":
                info.type, info.linkname = tarfile.SYMTYPE, fsdecode(entry.content)
            else:
                info.type = tarfile.DIRTYPE
            tar.addfile(info, io.BytesIO(entry.content))
    return buffer.getvalue()


def _add_exact_time(tar: tarfile.TarFile, time_ns: int) -> None:
    """Gives the next member a time in nanoseconds.

    A whole pax archive would do so too, but would subject names to the sandbox's locale.
    """
    record = b"30 mtime=%010d.%09d\n" % divmod(time_ns, 10**9)
    header = tarfile.TarInfo("time")
    header.type, header.size = tarfile.XHDTYPE, len(record)
    tar.addfile(header, io.BytesIO(record))


def unpack_script(sandbox: Sandbox, folder: str) -> str:
    """A script that unpacks the output of `archive` from stdin into `folder`."""
    tar = f"PATH={quote(sandbox.system_path)} tar -xpof - -C {quote(folder)}"
    return f"mkdir -p {quote(folder)} && {tar}"


def put(
    sandbox: Sandbox,
    folder: str,
    files: Mapping[str, Entry],
    user: str | None = None,
    *,
    at: int | None = None,
) -> None:
    """Writes files into `folder`, with the present time or the time `at`, in seconds."""
    if files:
        # A fresh time, or a build tool would take its earlier output to be newer than these.
        content = archive(files, at * 10**9 if at else time.time_ns())
        script = unpack_script(sandbox, folder)
        require(sandbox, script, f"Copying files to {folder}", stdin=content, user=user)


def put_over(sandbox: Sandbox, files: Mapping[str, Entry], removed: Iterable[str] = ()) -> None:
    """Lays `files` over the workspace, replacing whatever is in their way, links included."""
    folders = {parent for path in files for parent in parents(path)}
    folders |= {path for path, entry in files.items() if entry.kind == "folder"}
    lines = [
        f'p={quote("./" + path)}; if [ -d "$p" ] && [ ! -L "$p" ]; '
        'then [ -w "$p" ] && [ -x "$p" ] || chmod u+rwx "$p"; else clear "$p"; fi'
        for path in sorted(folders)
    ]
    replaced = (path for path in files if path not in folders)
    lines += [f"clear {quote('./' + path)}" for path in (*removed, *replaced)]
    if lines:
        script = "\n".join([_CLEAR, *lines]).encode(errors="surrogateescape")
        env = {"PATH": sandbox.system_path}
        require(sandbox, "sh -s", "Making room for files", stdin=script, env=env)
    put(sandbox, sandbox.workspace, files)


_CLEAR = """clear() {
  [ -e "$1" ] || [ -L "$1" ] || return 0
  rm -rf "$1" 2>/dev/null && return
  chmod u+rwx "${1%/*}"; [ -L "$1" ] || chmod -R u+rwx "$1"; rm -rf "$1" || exit
}"""
