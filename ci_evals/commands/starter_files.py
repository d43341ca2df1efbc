"""The files with which `init` starts a project, which depend on the skills that it finds."""

import json
import posixpath
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from ci_evals.config.settings import SETTINGS_FILE
from ci_evals.config.skills import name_of, skill_folders
from ci_evals.formats.evals_json.discovery import case_files
from ci_evals.model.eval import EVALS_FOLDER
from ci_evals.model.listing import Listing, Tree

_EXPERIMENT, _BASELINE = "experiments/claude.toml", "experiments/claude-without-skills.toml"
_WITHOUT_SKILLS = """# The same agent with no skills, which shows what they add.
extends = "claude"
without_skills = true
"""


def starter_files(tree: Tree) -> dict[str, str]:
    """The text of each file, by its path in the project."""
    made = dict(_read_folder(files("ci_evals.commands") / "starter"))
    with_cases, others = find_skills(tree)
    if with_cases:
        made = {path: text for path, text in made.items() if not path.startswith(EVALS_FOLDER)}
        made[SETTINGS_FILE] += (
            f"\n[skills]  # each case of their evals.json is an eval\n"
            f"paths = {_toml_list(with_cases)}\n"
        )
    elif others:
        made[_EXPERIMENT] += f"skills = {_toml_list(others)}\n"
    if with_cases or others:
        made[_EXPERIMENT] += 'baseline = "claude-without-skills"\n'
        made[_BASELINE] = _WITHOUT_SKILLS
    return made


def find_skills(tree: Tree) -> tuple[list[str], list[str]]:
    """Globs for the skills and their evals if any have evals, and globs for the skills alone."""
    listed = tree.files(".")
    skills, homes = skill_folders(listed), set(case_files(listed).values())
    names: dict[str, str] = {}
    # A repository may hold copies of a skill. The one with evals, or nearest the top, is taken.
    for folder in sorted(skills, key=lambda e: (e not in homes, e.startswith("."), e.count("/"))):
        # Those in a dot folder with no evals are for working on the repository, not its product.
        if folder in homes or folder == "." or not folder.startswith((".", f"{EVALS_FOLDER}/")):
            names.setdefault(name_of(skills[folder]), folder)
    chosen, apart = set(names.values()), homes - skills.keys()
    if not chosen:
        return [], []
    # Evals that are kept apart may be about any of the skills.
    with_cases = _globs(apart | chosen if apart else chosen & homes, skills, chosen)
    return with_cases, _globs(chosen, skills, chosen)


def _globs(folders: set[str], skills: Listing, chosen: set[str]) -> list[str]:
    """Globs that take in the folders' neighbours too, so that a new skill needs no setting."""
    if "." in folders:
        return ["."]
    groups = {posixpath.dirname(each) for each in folders}
    globs = {f"{up}/*" if (up := posixpath.dirname(each)) else each for each in folders}
    inside = tuple(f"{each}/" for each in groups if each)
    copies = (f"!{each}" for each in skills if each not in chosen and each.startswith(inside))
    return [*sorted(globs), *copies]


def _toml_list(items: list[str]) -> str:
    return json.dumps(items, ensure_ascii=False)


def _read_folder(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in sorted(folder.iterdir(), key=lambda each: each.name):
        if entry.is_dir():
            yield from _read_folder(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.read_text(encoding="utf-8")
