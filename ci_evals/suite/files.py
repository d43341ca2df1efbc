"""The `[files]` table: how the product under test enters a workspace."""

import posixpath
from collections.abc import Mapping

from ci_evals.errors import UsageError
from ci_evals.model.files import File, Listing, Tree
from ci_evals.model.listings import overlay

# They hold graders, solutions, earlier patches or keys.
_WITHHELD = {"evals", "experiments", "results", "agent-results.json", "ci-evals.toml"}


def resolve_files(table: Mapping[str, str], tree: Tree, owner: str) -> Listing:
    """Workspace path to file, for a table that the file `owner` holds."""
    listing: Listing = {}
    # Shorter paths first, so that the more specific entry wins whatever the order in the file.
    for target in sorted(table, key=lambda each: len(posixpath.normpath(each))):
        where = f'{owner}: `files."{target}"`'
        listing = overlay(listing, _entry(target, table[target], tree, where))
    refuse_submodules(listing)
    return listing


def _entry(target: str, path: str, tree: Tree, where: str) -> Listing:
    target = posixpath.normpath(target)
    if _escapes(target) or ".git" in target.split("/"):
        raise UsageError(f"{where} must be a relative path inside the workspace, outside .git.")
    if posixpath.isabs(path) or _escapes(tree.source(path)):
        raise UsageError(f"{where} names `{path}`, which is outside the repository. Move it in.")
    listed = tree.files(path)
    if not listed:
        raise UsageError(
            f"{where} names `{path}`, where git lists no file. Check the path, which starts at "
            "the project's root. If it is build output, list its sources and build it in `setup`."
        )
    project = tree.source(".")
    allowed = {key: file for key, file in listed.items() if not _withheld(file, project)}
    if not allowed:
        raise UsageError(
            f"{where} names `{path}`, which never enters a sandbox, since it may hold answers or "
            "keys. Move the files that the agent should see to another folder."
        )
    if target == "." and "" in allowed:
        raise UsageError(f"{where} names a file, so its key must be a file name, not `.`.")
    return {posixpath.normpath(posixpath.join(target, key)): file for key, file in allowed.items()}


def _escapes(path: str) -> bool:
    return posixpath.isabs(path) or path.split("/")[0] == ".."


def _withheld(file: File, project: str) -> bool:
    if file.source.startswith(".env"):
        return True
    if project and not file.source.startswith(project + "/"):
        return False
    top = file.source.removeprefix(project + "/").split("/")[0]
    return top in _WITHHELD or top.startswith(".env")


def refuse_submodules(listing: Listing) -> None:
    for file in listing.values():
        if file.mode == "submodule":
            raise UsageError(
                f"{file.source} is a git submodule, whose files git doesn't list here. Under "
                "evals/, run `git submodule update --init`; elsewhere, copy its files in or "
                "name narrower paths in `files`."
            )
