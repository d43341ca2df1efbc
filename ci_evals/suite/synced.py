"""Evals from another repository, and ci-evals.lock, which holds the commit that each is at."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import tomli_w
from pydantic import Field

from ci_evals.config.host import cache_folder
from ci_evals.config.settings import SETTINGS_FILE, Settings, Sync
from ci_evals.config.toml import read_toml, validate
from ci_evals.errors import UsageError
from ci_evals.formats.discovery import is_eval_file
from ci_evals.git.clones import clone
from ci_evals.model.eval import EVALS_FOLDER
from ci_evals.model.fields import Strict
from ci_evals.model.listing import File, Listing, Tree

LOCK_FILE = "ci-evals.lock"
_MARKER = ".ci-evals-sync"


class Locked(Strict):
    """The commit that one synced folder is at, and where it came from."""

    repo: str
    ref: str
    """As ci-evals.toml had it, even if `sync` was given another."""
    path: str
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


class _LockFile(Strict):
    sync: dict[str, Locked] = {}


def load_lock(tree: Tree) -> dict[str, Locked]:
    file = tree.files_even_if_ignored(LOCK_FILE).get("")
    return validate(_LockFile, read_toml(file), file.source).sync if file else {}


def lock_text(entries: Mapping[str, Locked]) -> str:
    tables = {name: entry.model_dump() for name, entry in sorted(entries.items())}
    return "# Written by `ci-evals sync`. Commit it.\n\n" + tomli_w.dumps({"sync": tables})


def with_synced(
    listing: Listing, tree: Tree, root: Path, settings: Settings, environment: Mapping[str, str]
) -> Listing:
    """`listing` of evals/, plus the locked commit's files for each synced folder that is absent."""
    lock, whole = load_lock(tree), dict(listing)
    for name, source in settings.sync.items():
        locked = lock.get(name)
        if locked is None or not _lock_matches(locked, source):
            raise UsageError(f"{LOCK_FILE} doesn't match [sync.{name}]. Run `ci-evals sync`.")
        if any(path.startswith(f"{name}/") for path in listing):
            marker = listing.get(f"{name}/{_MARKER}")
            if marker and marker.read().decode(errors="replace").strip() != locked.commit:
                raise UsageError(
                    f"{EVALS_FOLDER}/{name} is not at the locked commit. Run `ci-evals sync`."
                )
            continue
        files = _fetch(source, locked.commit, root, environment, refresh=False)[1]
        for path, file in files.items():
            whole[f"{name}/{path}"] = _with_source(
                file, tree.source(f"{EVALS_FOLDER}/{name}/{path}")
            )
    return whole


def _with_source(file: File, source: str) -> File:
    return replace(file, source=source, reader=lambda _: file.read())


def _lock_matches(locked: Locked, source: Sync) -> bool:
    return (locked.repo, locked.ref, locked.path) == (source.repo, source.ref, source.path)


def fill_folders(
    root: Path, tree: Tree, settings: Settings, environment: Mapping[str, str], ref: str | None
) -> Iterator[tuple[str, dict[str, Locked], int]]:
    """Fills each folder, and yields its name, the lock so far, and its number of evals."""
    lock = {name: each for name, each in load_lock(tree).items() if name in settings.sync}
    fetched = {}
    for name, source in settings.sync.items():
        folder = root / EVALS_FOLDER / name
        if name not in lock and not (folder / _MARKER).exists() and any(folder.glob("[!.]*")):
            raise UsageError(
                f"{EVALS_FOLDER}/{name} holds files that `sync` didn't put there. Move them, or "
                f"rename [sync.{name}] in {SETTINGS_FILE}."
            )
        held = lock[name].commit if name in lock and _lock_matches(lock[name], source) else None
        wanted = ref or held or source.ref
        fetched[name] = _fetch(source, wanted, root, environment, refresh=wanted != held)
    for name, (commit, files) in fetched.items():
        _replace_folder(root / EVALS_FOLDER / name, files, commit)
        lock[name] = Locked(commit=commit, **settings.sync[name].model_dump())
        yield name, lock, sum(map(is_eval_file, files))


def _fetch(
    source: Sync, ref: str, root: Path, environment: Mapping[str, str], *, refresh: bool
) -> tuple[str, Listing]:
    path = posixpath.normpath(source.path).strip("/") or "."
    url = repository_url(source.repo, root)
    found = clone(url, ref, path, cache_folder(environment), environment, refresh=refresh)
    files = {key: file for key, file in found.files(path).items() if file.mode != "submodule"}
    if not any(map(is_eval_file, files)):
        raise UsageError(
            f"`{source.path}` holds no eval at `{ref}`. Check `path` in {SETTINGS_FILE}."
        )
    if any(part.lower() in ("", ".", "..", ".git") for key in files for part in key.split("/")):
        raise UsageError(
            f"`{source.path}` at `{ref}` has a path that leads out of it. Sync another ref."
        )
    return found.commit, files


def repository_url(repo: str, root: Path) -> str:
    """Where to fetch `repo` from: a URL as it is, or a path from the project's root."""
    return repo if ":" in repo else str((root / repo).resolve())


def _replace_folder(folder: Path, files: Listing, commit: str) -> None:
    """Replaces a folder's files. The old ones stay until the new ones are whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent, prefix=".partial-") as staging:
        new = Path(staging, "new")
        for path in files:
            (new / path).parent.mkdir(parents=True, exist_ok=True)
        # Links come last, so that nothing is written through one.
        for path, file in sorted(files.items(), key=lambda each: each[1].mode == "link"):
            if file.mode == "link":
                (new / path).symlink_to(os.fsdecode(file.read()))
            else:
                (new / path).write_bytes(file.read())
                (new / path).chmod(0o755 if file.mode == "executable" else 0o644)
        (new / _MARKER).unlink(missing_ok=True)
        (new / _MARKER).write_text(f"{commit}\n")
        if folder.exists():
            folder.rename(Path(staging, "old"))
        new.rename(folder)
