"""Finding the evals under evals/."""

import posixpath
import re
from collections import defaultdict

from ci_evals.errors import UsageError
from ci_evals.model.cell import parents
from ci_evals.model.eval import TEST_FILES
from ci_evals.model.files import File, Listing, Tree
from ci_evals.suite.files import refuse_submodules
from ci_evals.suite.folder import PROMPT_FILE, RESERVED_NAMES

EVALS_FOLDER = "evals"
_SIGNS_OF_AN_EVAL = {name.lower() for name in RESERVED_NAMES}


def find_evals(tree: Tree) -> tuple[dict[str, Listing], list[UsageError]]:
    """Each eval's name and files, and a complaint about anything that is nearly an eval."""
    listing = tree.files_even_if_ignored(EVALS_FOLDER)
    names = {posixpath.dirname(path) for path in listing if path.endswith("/" + PROMPT_FILE)}
    evals: dict[str, dict[str, File]] = defaultdict(dict)
    problems: list[UsageError] = []
    for path, file in listing.items():
        name = next((folder for folder in parents(path) if folder in names), None)
        try:
            if name is None:
                _check_stray(path, file)
            elif not any(part.startswith(".") for part in name.split("/")):
                inner = path[len(name) + 1 :]
                _check_member(name, inner, file)
                evals[name][inner] = file
        except UsageError as problem:
            problems.append(problem)
    return dict(sorted(evals.items())), problems


def _check_stray(path: str, file: File) -> None:
    """An eval is never skipped in silence."""
    folder, name = posixpath.split(path)
    if any(part.startswith(".") for part in path.split("/")):
        return
    refuse_submodules({path: file})
    if file.mode == "link":
        raise UsageError(f"{file.source}: is a symbolic link. Replace it with what it points to.")
    if name.lower() not in _SIGNS_OF_AN_EVAL:
        return
    if not folder:
        raise UsageError(f"{file.source}: each eval needs its own folder, evals/<name>/.")
    if name.lower() == PROMPT_FILE.lower():
        raise UsageError(f"{file.source}: rename it to {PROMPT_FILE}; the case matters.")
    raise UsageError(
        f"{posixpath.dirname(file.source)}: has {name} but no {PROMPT_FILE}. Add the task as "
        f"{PROMPT_FILE} (in capitals), or check that git doesn't ignore it."
    )


def _check_member(name: str, inner: str, file: File) -> None:
    if inner == PROMPT_FILE and re.search(r"[\x00-\x1f\udc80-\udcff]", name):
        raise UsageError(f"{file.source!r}: rename the folder without control characters.")
    if "/" in inner and posixpath.basename(inner) in (PROMPT_FILE, *TEST_FILES):
        raise UsageError(
            f"{file.source}: is inside the eval `{name}`, whose agent would see it. Move it to "
            "the top of an eval folder of its own, or rename it."
        )
