"""Skills, as a listing in which each one's folder has its name."""

import re
from functools import lru_cache

from ci_evals.model.listing import File, Listing, SharedListing

SKILL_FILE = "SKILL.md"
WORKSPACE_FOLDERS = tuple(
    f".{each}/skills"
    for each in ("claude", "agents", "codex", "gemini", "opencode", "cursor", "github")
)
"""The folders of a workspace in which some agent finds skills."""

_PAGE = re.compile(rf"(?:(?:{'|'.join(map(re.escape, WORKSPACE_FOLDERS))})/)([^/]+)/SKILL\.md")


def skill_names(skills: Listing) -> set[str]:
    return {path.partition("/")[0] for path in skills}


def merge_skills(lower: Listing, upper: Listing) -> Listing:
    """The skills of both listings. Where both have one of the same name, `upper`'s is taken."""
    if not (lower and upper):
        return lower or upper
    taken = skill_names(upper)
    return {**{k: file for k, file in lower.items() if k.partition("/")[0] not in taken}, **upper}


def pages_in_workspace(files: Listing) -> dict[str, File]:
    """The SKILL.md of each skill that an agent would find among some files, by the skill's name."""
    return _shared_pages(files) if isinstance(files, SharedListing) else _pages(files)


def _pages(files: Listing) -> dict[str, File]:
    return {found[1]: file for path, file in files.items() if (found := _PAGE.fullmatch(path))}


_shared_pages = lru_cache(maxsize=64)(_pages)
