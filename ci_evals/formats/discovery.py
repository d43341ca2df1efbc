"""Finding a project's evals, and handing each to the loader of its format."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache

from ci_evals.config.files import CASES_FILE, refuse_submodules
from ci_evals.config.settings import Settings
from ci_evals.errors import UsageError, collecting
from ci_evals.formats.folder import CONFIG_FILE, PROMPT_FILE, RESERVED_NAMES, defaults_above
from ci_evals.formats.harbor.task import TASK_FILE
from ci_evals.formats.protocol import EvalFolder
from ci_evals.formats.registry import FOLDER_FORMATS, SEARCHED_FORMATS
from ci_evals.model.eval import DEFAULTS_FILE, EVALS_FOLDER, TEST_FILES, Eval
from ci_evals.model.listing import File, Listing, Tree, parents

_NESTED = tuple(f"/{name}" for name in (PROMPT_FILE, *TEST_FILES))
_SIGNS_OF_AN_EVAL = {name.lower() for name in (*RESERVED_NAMES, *FOLDER_FORMATS, "instruction.md")}


def is_eval_file(path: str) -> bool:
    """Whether the file makes the folder that it is in an eval."""
    folder, _, name = path.rpartition("/")
    return bool(folder) and name in FOLDER_FORMATS


def list_evals_folder(tree: Tree) -> Listing:
    """The files in evals/, with those of any eval that git ignores as a whole."""
    return tree.files_even_if_ignored(EVALS_FOLDER, FOLDER_FORMATS)


def load_evals(
    listing: Listing, tree: Tree, settings: Settings, ref: str | None
) -> tuple[dict[str, Eval], list[UsageError], list[str]]:
    """A project's evals by name, the mistakes of those that don't load, and notices.

    `listing` is that of evals/.
    """
    folders, problems = find_evals(listing)
    evals: dict[str, Eval] = {}
    searched = _load_searched_formats(tree, settings)
    for found in (*load_folders(folders, listing, tree, ref), *searched):
        if isinstance(found, UsageError):
            problems.append(found)
        elif _identity(other := evals.setdefault(found.name, found)) != _identity(found):
            clash = f"{found.folder}: the eval `{found.name}` is also in {other.folder}"
            problems.append(UsageError(f"{clash}. Give one another `id`, or leave it out."))
    foreign = _plugin_cases(listing, folders)
    if not evals:
        problems += map(UsageError, foreign)
    return evals, problems, [f"Not read: {each}" for each in foreign[:1]]


def load_folders(
    folders: dict[str, Listing], listing: Listing, tree: Tree, ref: str | None
) -> Iterator[Eval | UsageError]:
    """The evals of some folders, or their mistakes. Their defaults are taken from `listing`."""
    for name, files in folders.items():
        path = tree.source(f"{EVALS_FOLDER}/{name}")
        load = next(load for marker, load in FOLDER_FORMATS.items() if marker in files)
        try:
            yield from load(EvalFolder(name, path, files, defaults_above(name, listing), tree, ref))
        except UsageError as problem:
            yield problem


def _load_searched_formats(tree: Tree, settings: Settings) -> Iterator[Eval | UsageError]:
    for load in SEARCHED_FORMATS:
        try:
            yield from load(tree, settings)
        except UsageError as problem:
            yield problem


def _identity(eval: Eval) -> object:
    """What two copies of one eval have in common."""
    return eval.prompts, eval.checks, eval.skills


def find_evals(listing: Listing) -> tuple[dict[str, Listing], list[UsageError]]:
    """Each eval's name and files, and an error for anything that is nearly an eval."""
    names = {posixpath.dirname(path) for path in listing if is_eval_file(path)}
    evals: dict[str, dict[str, File]] = defaultdict(dict)
    problems: list[UsageError] = []

    @cache
    def owner(folder: str) -> str | None:
        return next((each for each in (*parents(folder), folder) if each in names), None)

    for path, file in listing.items():
        name = owner(path.rpartition("/")[0])
        with collecting(problems):
            if name is None:
                if _is_plugin_prompt(path, listing):
                    raise UsageError(_plugin_refusal(file))
                # The input files of an evals.json may have any name.
                if not (CASES_FILE in listing and path.startswith("files/")):
                    _check_stray(path, file)
            elif "/." not in f"/{name}":
                inner = path[len(name) + 1 :]
                _check_member(name, inner, file)
                evals[name][inner] = file
    return dict(sorted(evals.items())), problems


def _plugin_cases(listing: Listing, evals: Collection[str]) -> list[str]:
    """A refusal for each case.yaml of `claude plugin eval` that lies outside our own evals."""
    return [
        _plugin_refusal(file)
        for path, file in listing.items()
        if path.endswith("/case.yaml") and not any(each in evals for each in parents(path))
    ]


def _is_plugin_prompt(path: str, listing: Listing) -> bool:
    folder, _, name = path.rpartition("/")
    if name != "prompt.md" or "/." in f"/{folder}":
        return False
    return any(each.startswith((f"{folder}/graders/", f"{folder}/case.yaml")) for each in listing)


def _plugin_refusal(file: File) -> str:
    return (
        f"{posixpath.dirname(file.source)}: is a `claude plugin eval` case, which ci-evals doesn't "
        "run. Move such cases out of evals/, and name their folder as `experimental.evals` in "
        f"plugin.json. Or rewrite it as {PROMPT_FILE}, with [[checks]] in {CONFIG_FILE}."
    )


def _check_stray(path: str, file: File) -> None:
    """Refuses a file outside any eval that looks like part of one."""
    folder, name = posixpath.split(path)
    if any(part.startswith(".") for part in path.split("/")):
        return
    refuse_submodules({path: file})
    if file.mode == "link":
        raise UsageError(f"{file.source}: is a symbolic link. Replace it with what it points to.")
    if name != DEFAULTS_FILE and re.fullmatch(r"_?defaults?\.toml", name.lower()):
        raise UsageError(f"{file.source}: rename it to {DEFAULTS_FILE}.")
    if name.lower() not in _SIGNS_OF_AN_EVAL:
        return
    if name == CONFIG_FILE and not folder:
        raise UsageError(
            f"{file.source}: to give its keys to every eval, rename it {DEFAULTS_FILE}."
        )
    if not folder:
        raise UsageError(f"{file.source}: each eval needs its own folder, evals/<name>/.")
    for proper in FOLDER_FORMATS:
        if name.lower() == proper.lower():
            raise UsageError(f"{file.source}: rename it to {proper}; the case matters.")
    if name.lower() == "instruction.md":
        raise UsageError(
            f"{posixpath.dirname(file.source)}: has no {TASK_FILE}. Add one; it may be empty."
        )
    raise UsageError(
        f"{posixpath.dirname(file.source)}: has {name} but no {PROMPT_FILE}. Add the task as "
        f"{PROMPT_FILE} (in capitals), or check that git doesn't ignore it."
    )


def _check_member(name: str, inner: str, file: File) -> None:
    if inner in FOLDER_FORMATS and re.search(r"[\x00-\x1f\udc80-\udcff]", name):
        raise UsageError(f"{file.source!r}: rename the folder without control characters.")
    if inner.endswith(_NESTED):
        raise UsageError(
            f"{file.source}: is inside the eval `{name}`, whose agent would see it. Move it to "
            "the top of an eval folder of its own, or rename it."
        )
