"""Which skill each evals.json and trigger set under `[skills] paths` is about."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ci_evals.config.files import CASES_FILE, is_trigger_set
from ci_evals.config.settings import SETTINGS_FILE, Settings
from ci_evals.config.skills import files_under, name_of, skill_files, skill_folders
from ci_evals.errors import UsageError
from ci_evals.formats.evals_json.cases import CaseFile, Subject, load_cases, read_cases
from ci_evals.model.eval import EVALS_FOLDER, Eval
from ci_evals.model.listing import Listing, Tree, parents
from ci_evals.model.skills import SKILL_FILE

_WHERE = f"{SETTINGS_FILE}: `skills.paths`"


def case_files(files: Listing) -> dict[str, str]:
    """The path of each evals.json, and then of each trigger set, with the folder that owns it."""
    skills, found = skill_folders(files), {}
    for path in (each for each in files if posixpath.basename(each) == CASES_FILE):
        folder = posixpath.dirname(path)
        home = (
            posixpath.dirname(folder) if posixpath.basename(folder) == "evals" else folder
        ) or "."
        # Deeper in a skill, such a file is an example, or belongs to some other benchmark.
        if home in skills or not any(each in skills for each in _above(path)):
            found[path] = home
    homes = {*skills, *found.values()}
    for path in (each for each in files if each.endswith(".json") and each not in found):
        if (home := next((e for e in _above(path) if e in homes), "")) and is_trigger_set(
            files[path]
        ):
            found[path] = home
    return found


def _above(path: str) -> list[str]:
    return [*reversed(parents(path)), "."]


def searched_paths(tree: Tree, settings: Settings) -> Sequence[str]:
    """`[skills] paths`, or else the project itself if that is a skill with cases."""
    is_skill = CASES_FILE in tree.files(EVALS_FOLDER) and tree.files(SKILL_FILE)
    return settings.skills.paths or ["."] * bool(is_skill)


def load(tree: Tree, settings: Settings) -> Iterator[Eval | UsageError]:
    """The evals of the project's skills, and the mistake of each file that doesn't load."""
    if not (paths := searched_paths(tree, settings)):
        return
    files = files_under(paths, tree, _WHERE)
    skills, found = skill_folders(files), case_files(files)
    if not found:
        raise UsageError(
            f"{_WHERE} names no folder with evals/{CASES_FILE} or a trigger set. Check the paths. "
            "To install a skill for evals of your own, name it in an experiment's `skills`."
        )
    names = {folder: name_of(page) for folder, page in skills.items()}
    stated: dict[str, str | None] = {}
    for path, home in found.items():
        try:
            file = read_cases(files[path])
            # A trigger set names no skill, and is about that of the evals.json beside it.
            file = replace(file, skill_name=file.skill_name or stated.get(home))
            stated[home] = file.skill_name
            if home == "." and home in skills:
                names[home] = name_of(skills[home], file.skill_name or names[home])
            name, folders = _subject(file, home, names, tree)
            roots = home, posixpath.dirname(path) or ".", *folders.values()
            subject = Subject(name, skill_files(folders, tree, file.source), roots)
            yield from load_cases(file, subject, tree)
        except UsageError as problem:
            yield problem


def _subject(
    file: CaseFile, home: str, names: dict[str, str], tree: Tree
) -> tuple[str, dict[str, str]]:
    """The name of a file's evals, and the folder of each skill to install for them."""
    if home in names:
        return names[home], {names[home]: home}
    # Some repositories keep the evals apart, under the skill's name or at a plug-in's root.
    own = posixpath.basename(home)
    for wanted in filter(None, (file.skill_name, own)):
        folders = [k for k, name in names.items() if wanted in (name, posixpath.basename(k))]
        if len(folders) > 1:
            raise UsageError(
                f"{file.source}: `skill_name` fits both {folders[0]} and {folders[1]}. Leave one "
                f'out of `paths` under [skills], as in "!{folders[1]}".'
            )
        if folders:
            return names[folders[0]], {names[folders[0]]: folders[0]}
    inside = {name: folder for folder, name in names.items() if home in _above(folder)}
    if inside and (file.skill_name in (None, own) or tree.files(f"{home}/.claude-plugin")):
        return "skills" if home == "." else own, inside
    raise UsageError(
        f"{file.source}: no {SKILL_FILE} under `skills.paths` is named "
        f"`{file.skill_name or own}`, so its cases would run with no skill. Add the skill's folder "
        "to `paths`, or correct `skill_name`."
    )
