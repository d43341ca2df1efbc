"""Listing an untracked folder with the .gitignore rules that git would apply to it."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from ci_evals.model.listing import parents

Rules = list[tuple[str, GitIgnoreSpec]]
"""Each .gitignore's folder, as a path prefix, with its patterns. Outermost first."""


def walk(root: Path, folder: str, *, despite_ignore: bool) -> Iterator[str]:
    """The files under `root/folder`, as paths from `root`.

    With `despite_ignore`, patterns that would hide all of `folder` are skipped.
    """
    rules: Rules = []
    if folder:
        for above in ["", *parents(folder)]:
            rules += _read_gitignore(root, above, keep=folder if despite_ignore else None)
    path = root / folder
    if path.is_dir() and not path.is_symlink():
        yield from _descend(root, folder, rules)
    elif os.path.lexists(path) and not _ignored(rules, folder):
        yield folder


def _descend(root: Path, folder: str, rules: Rules) -> Iterator[str]:
    rules = rules + _read_gitignore(root, folder, keep=None)
    with os.scandir(root / folder) as entries:
        found = [(entry.name, entry.stat(follow_symlinks=False).st_mode) for entry in entries]
    for name, mode in found:
        path = f"{folder}/{name}" if folder else name
        if name == ".git":
            continue
        if stat.S_ISDIR(mode):
            if not _ignored(rules, path + "/"):
                yield from _descend(root, path, rules)
        elif (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and not _ignored(rules, path):
            yield path


def _read_gitignore(root: Path, folder: str, keep: str | None) -> Rules:
    try:
        text = (root / folder / ".gitignore").read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return []
    prefix = f"{folder}/" if folder else ""
    lines = text.splitlines()
    if keep:
        probe = f"{keep.removeprefix(prefix)}/any-file"
        lines = [line for line in lines if not GitIgnoreSpec.from_lines([line]).match_file(probe)]
    return [(prefix, GitIgnoreSpec.from_lines(lines))]


def _ignored(rules: Rules, path: str) -> bool:
    for prefix, spec in reversed(rules):
        verdict = spec.check_file(path.removeprefix(prefix)).include
        if verdict is not None:
            return verdict
    return False
