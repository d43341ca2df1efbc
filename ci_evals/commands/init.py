"""`init`: turning a repository into a user of ci-evals."""

import json
import os
from dataclasses import dataclass, field
from difflib import unified_diff
from itertools import count
from pathlib import Path

from ci_evals.commands.starter_files import find_skills, starter_files
from ci_evals.config.experiments import EXPERIMENTS_FOLDER
from ci_evals.config.secrets import JUDGE_KEY
from ci_evals.config.settings import SETTINGS_FILE, load_settings
from ci_evals.errors import UsageError
from ci_evals.formats.evals_json.discovery import searched_paths
from ci_evals.git.repository import Repository, default_branch, find_repository
from ci_evals.git.tree import WorkingTree
from ci_evals.github.next_steps import next_steps
from ci_evals.github.workflow import (
    WORKFLOW_FILE,
    action_of,
    install_source,
    is_unedited,
    workflow_text,
)
from ci_evals.model.eval import EVALS_FOLDER
from ci_evals.model.plan import Selection
from ci_evals.store.writing import replace_file
from ci_evals.suite.project import Project, load_what_loads


@dataclass
class Initialised:
    """The files that `init` wrote and those that it left alone."""

    source: str
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    set_aside: Path | None = None
    """The copy of a workflow that was replaced, and may have been edited by hand."""
    difference: str = ""
    """How the new workflow differs from that copy."""
    problems: list[str] = field(default_factory=list)
    """The mistakes in files that could not be read for their secrets."""
    next_steps: list[str] = field(default_factory=list)


def initialise(
    folder: Path,
    install_from: str | None,
    branch: str | None,
    *,
    force: bool,
    update_workflow: bool,
) -> Initialised:
    """Writes the settings, a starter eval, an experiment and the workflow, where absent."""
    folder = folder.resolve()
    repository = find_repository(folder)
    if repository is None:
        raise UsageError(f"{folder} is not in a git repository. Run `git init` first.")
    _refuse_nesting(folder, repository.root.resolve())
    source = install_source(install_from, folder, repository.root.resolve())
    # A mistake in the settings would make a wrong workflow, so it stops all writing.
    tree = WorkingTree(folder, repository)
    load_settings(tree)
    done, path = Initialised(source), repository.root / WORKFLOW_FILE
    if force or not (update_workflow and (folder / SETTINGS_FILE).exists()):
        _write_starter(folder, starter_files(tree), done, force=force)
    project, problems = load_what_loads(folder, Selection())
    done.problems = list(map(str, problems))
    if os.path.lexists(path) and not (force or update_workflow):
        done.kept.append(path)
    else:
        _write_workflow(path, _workflow(project, repository, source, branch), done)
    done.next_steps = next_steps(project)
    if not searched_paths(project.tree, project.settings) and (paths := find_skills(tree)[0]):
        step = f"To run your skills' evals, add [skills] with paths = {json.dumps(paths)}"
        done.next_steps.insert(0, f"{step} to {SETTINGS_FILE}")
    return done


def _write_starter(folder: Path, texts: dict[str, str], done: Initialised, *, force: bool) -> None:
    wanted = {folder / name: text for name, text in texts.items()}
    for part in (EVALS_FOLDER, EXPERIMENTS_FOLDER):
        # A project that has its own needs no example.
        if not force and any((folder / part).glob("[!.]*")):
            done.kept.append(folder / part)
            wanted = {p: text for p, text in wanted.items() if not p.is_relative_to(folder / part)}
    for path, text in wanted.items():
        if os.path.lexists(path) and not force:
            done.kept.append(path)
        else:
            replace_file(path, text)
            done.written.append(path)


def _workflow(project: Project, repository: Repository, source: str, branch: str | None) -> str:
    settings = project.settings
    # An OIDC token lasts hours, so it is no use as a stored secret.
    keys = [
        k for each in project.providers_with_keys for k in each.key_variables if "OIDC" not in k
    ]
    keys.append(settings.judge.api_key_env or JUDGE_KEY)
    return workflow_text(
        settings.workflow,
        source=source,
        action=action_of(source, repository.root),
        branch=branch or default_branch(repository),
        keys=keys,
        secrets=[each for each in project.workflow_secrets if each not in keys],
        folder=project.tree.source("."),
    )


def _write_workflow(path: Path, text: str, done: Initialised) -> None:
    """Writes the workflow, after keeping a copy of the old one unless it is as `init` wrote it."""
    content = path.read_bytes() if path.is_file() else b""
    old = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    if old and old != text and not is_unedited(old):
        # Actions reads only the files whose names end in .yml or .yaml.
        copies = (path.with_name(f"{path.name}.edited{number or ''}") for number in count())
        done.set_aside = next(e for e in copies if not e.exists() or e.read_bytes() == content)
        replace_file(done.set_aside, content)
        sides = old.splitlines(), text.splitlines(), done.set_aside.name, path.name
        done.difference = "\n".join(unified_diff(*sides, lineterm=""))
    replace_file(path, text)
    done.written.append(path)


def _refuse_nesting(folder: Path, top: Path) -> None:
    for outer in (each for each in folder.parents if each.is_relative_to(top)):
        part = folder.relative_to(outer).parts[0]
        if part in (EVALS_FOLDER, EXPERIMENTS_FOLDER) and (outer / SETTINGS_FILE).exists():
            raise UsageError(f"This is in {part}/ of the project at {outer}. Run `init` there.")
