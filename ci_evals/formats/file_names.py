"""The reserved file names of an eval folder, and refusing near misses of them.

Under a wrong name, a grader or a solution would be ignored, and shown to the agent.
"""

import re
from collections.abc import Iterable

from ci_evals.errors import UsageError
from ci_evals.model.eval import TEST_FILES
from ci_evals.model.listing import Listing

PROMPT_FILE, CONFIG_FILE = "PROMPT.md", "eval.toml"
RESERVED_NAMES = (PROMPT_FILE, CONFIG_FILE, *TEST_FILES)

_TESTS = re.compile(rb"""^def test_|from ["']vitest["']""", re.MULTILINE)
_TEST_IN_OTHER_LANGUAGE = re.compile(r"EVAL([._](test|spec))?\.\w+")
_BACKUP_OR_CACHE = re.compile(
    r"[.#]?(EVAL\.(tsx?|py)|eval\.toml)(~|#|\.(orig|rej|bak|old|sw[a-p]))|__pycache__/EVAL\..*"
)


def is_backup_or_cache(path: str) -> bool:
    """Whether a file is an editor's, git's or Python's copy of a hidden one."""
    return bool(_BACKUP_OR_CACHE.fullmatch(path))


def refuse_shown_solutions(folder: str, visible: Iterable[str], has_solution: bool) -> None:
    if not has_solution and any(path.startswith("solutions/") for path in visible):
        raise UsageError(
            f"{folder}: the agent would see solutions/. Rename it to solution/. If it is meant to "
            "be seen, add a solution/ beside it."
        )


def refuse_misnamed(listing: Listing) -> None:
    """Raises `UsageError` for a grader, config or solution under a nearly right name."""
    for path, file in listing.items():
        top, slash, _ = path.partition("/")
        if path in RESERVED_NAMES and file.mode == "link":
            raise UsageError(f"{file.source}: is a symbolic link. Replace it with the file itself.")
        if slash and (top != top.lower() == "solution" or path.lower() == "solutions/solve.sh"):
            raise UsageError(f"{file.source}: rename the folder `{top}` to `solution`.")
        if slash or path in RESERVED_NAMES:
            continue
        if reserved := next(
            (each for each in RESERVED_NAMES if each.lower() == path.lower()), None
        ):
            # eval.py and eval.ts are plausible source files, unless they hold tests.
            is_meant = reserved not in TEST_FILES or _TESTS.search(file.read())
            if is_meant and reserved not in listing:
                raise UsageError(f"{file.source}: rename it to {reserved}; the case matters.")
        if path == "evals.toml" and CONFIG_FILE not in listing:
            raise UsageError(f"{file.source}: rename it to {CONFIG_FILE}.")
        if _TEST_IN_OTHER_LANGUAGE.fullmatch(path):
            raise UsageError(f"{file.source}: rename it to one of {', '.join(TEST_FILES)}.")
