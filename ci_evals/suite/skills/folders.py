"""Finding the skills that some paths name, and listing each one's files."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile

from pathspec import GitIgnoreSpec

from ci_evals.config.text import as_utf8
from ci_evals.errors import UsageError
from ci_evals.model.listing import File, Listing, Shared, Tree, parents
from ci_evals.model.skills import SKILL_FILE
from ci_evals.suite.product_files import resolve_files

_NAME_LINE = re.compile(
    r"""\A\s*---\s*\n(?:(?!---).*\n)*?name:[ \t]*["']?(\w[\w.-]*)["']?\s*?(?:#.*)?\n"""
)


def files_under(patterns: Sequence[str], tree: Tree, where: str) -> dict[str, File]:
    """The files in the folders that some globs name, by their paths from the project's root."""
    found: dict[str, File] = {}
    for stated in patterns:
        pattern = posixpath.normpath(stated.removeprefix("!").replace("\\", "/"))
        pattern = re.sub(r"(?:^|/)(?:SKILL\.md|(?:evals/)?evals\.json)$", "", pattern) or "."
        if stated.startswith("!"):
            found = {k: file for k, file in found.items() if not fnmatchcase(k, f"{pattern}/*")}
            continue
        parts = pattern.split("/")
        fixed = list(takewhile(lambda part: not set(part) & set("*?["), parts))
        start, rest = "/".join(fixed) or ".", "/".join(parts[len(fixed) :])
        if posixpath.isabs(pattern) or tree.source(start).split("/")[0] == "..":
            raise UsageError(
                f"{where} names `{stated}`, which is outside the repository. Move it in."
            )
        listed = tree.files(start)
        keys = list(GitIgnoreSpec.from_lines([f"/{rest}/"]).match_files(listed) if rest else listed)
        if not keys:
            raise UsageError(
                f"{where} names `{stated}`, where git lists no file. Check the path, which starts "
                "at the project's root."
            )
        found |= {posixpath.normpath(posixpath.join(start, key)): listed[key] for key in keys}
    return found


def skill_folders(files: Listing) -> dict[str, File]:
    """Each skill's folder with its SKILL.md. One inside another skill is a part of that one."""
    pages = {
        posixpath.dirname(k): f for k, f in files.items() if posixpath.basename(k) == SKILL_FILE
    }
    return {
        folder or ".": page
        for folder, page in sorted(pages.items())
        if not (folder and any(each in pages for each in ("", *parents(folder))))
    }


def name_of(page: File, otherwise: str = "skill") -> str:
    """The name in a SKILL.md's front matter, or else that of its folder."""
    found = _NAME_LINE.match(as_utf8(page.read()).decode(errors="replace"))
    # The name of a repository's own folder differs from one clone to the next.
    return found[1] if found else posixpath.basename(posixpath.dirname(page.source)) or otherwise


def resolve_skills(patterns: Sequence[str], tree: Tree, owner: str) -> Listing:
    """The files of the skills that the key `skills` of the file `owner` names."""
    if not patterns:
        return {}
    try:
        return _resolved(tuple(patterns), tree)
    except UsageError as problem:
        raise UsageError(f"{owner}{problem}") from None


@lru_cache(maxsize=64)
def _resolved(patterns: tuple[str, ...], tree: Tree) -> Listing:
    for pattern in (each for each in patterns if not each.startswith("!")):
        if not skill_folders(files_under([pattern], tree, ": `skills`")):
            raise UsageError(
                f": `skills` names `{pattern}`, which has no {SKILL_FILE}. Name the skill's "
                "folder; the case of that file's name matters."
            )
    folders = by_name(skill_folders(files_under(patterns, tree, ": `skills`")), ": `skills`")
    return skill_files(folders, tree, "")


def by_name(pages: Listing, where: str) -> dict[str, str]:
    """Each skill's folder, by the skill's name."""
    folders: dict[str, str] = {}
    for folder, page in pages.items():
        if (other := folders.setdefault(name := name_of(page), folder)) != folder:
            raise UsageError(
                f"{where} has two skills called `{name}`, in {other} and {folder}. Rename one, or "
                f'leave it out with "!{folder}".'
            )
    return folders


def skill_files(folders: dict[str, str], tree: Tree, owner: str) -> Shared:
    """The files of some skills, less their evals, each skill in a folder of its name."""
    files = resolve_files(folders, tree, owner, key="skills")
    assert isinstance(files, Shared)
    return files
