"""Finding the evals under evals/."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from ci_evals.errors import UsageError
from ci_evals.model.eval import (
    CONFIG_FILE,
    DEFINING_FILES,
    PROMPT_FILE,
    RESERVED_NAMES,
    TASK_FILE,
    TEST_FILES,
    Eval,
)
from ci_evals.model.listing import File, Listing, Tree, parents
from ci_evals.suite.defaults import DEFAULTS_FILE
from ci_evals.suite.folder import load_folder
from ci_evals.suite.harbor.task import load_task
from ci_evals.suite.product_files import refuse_submodules
from ci_evals.suite.questions import load_questions
from ci_evals.suite.withheld import CASES_FILE

EVALS_FOLDER = "evals"
_NESTED = tuple(f"/{name}" for name in (PROMPT_FILE, *TEST_FILES))
_SIGNS_OF_AN_EVAL = {name.lower() for name in (*RESERVED_NAMES, *DEFINING_FILES, "instruction.md")}


def is_eval_file(path: str) -> bool:
    """Whether the file makes the folder that it is in an eval."""
    folder, _, name = path.rpartition("/")
    return bool(folder) and name in DEFINING_FILES


def load_evals(
    name: str, listing: Listing, tree: Tree, defaults: Sequence[File], ref: str | None
) -> list[Eval]:
    """The evals that one folder makes, by the loader of its format."""
    folder = tree.source(f"{EVALS_FOLDER}/{name}")
    kinds = [each for each in DEFINING_FILES if each in listing]
    # Beside a prompt, a task.toml or a questions.jsonl is just a file of the workspace.
    if PROMPT_FILE in kinds:
        return [load_folder(name, folder, listing, tree, defaults)]
    if TASK_FILE in kinds:
        return [load_task(name, folder, listing)]
    return load_questions(name, folder, listing, tree, defaults, ref)


def find_evals(listing: Listing) -> tuple[dict[str, Listing], list[UsageError]]:
    """Each eval's name and files, and a complaint about anything that is nearly an eval."""
    names = {posixpath.dirname(path) for path in listing if is_eval_file(path)}
    evals: dict[str, dict[str, File]] = defaultdict(dict)
    problems: list[UsageError] = []

    @cache
    def owner(folder: str) -> str | None:
        return next((each for each in (*parents(folder), folder) if each in names), None)

    for path, file in listing.items():
        name = owner(path.rpartition("/")[0])
        try:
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
        except UsageError as problem:
            problems.append(problem)
    return dict(sorted(evals.items())), problems


def plugin_cases(listing: Listing, evals: Collection[str]) -> list[str]:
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
    """Complains of a file outside any eval that looks like part of one."""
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
    for proper in DEFINING_FILES:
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
    if inner in DEFINING_FILES and re.search(r"[\x00-\x1f\udc80-\udcff]", name):
        raise UsageError(f"{file.source!r}: rename the folder without control characters.")
    if inner.endswith(_NESTED):
        raise UsageError(
            f"{file.source}: is inside the eval `{name}`, whose agent would see it. Move it to "
            "the top of an eval folder of its own, or rename it."
        )
