"""`init`: turning a repository into a user of ci-evals."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from ci_evals.config.experiments import EXPERIMENTS_FOLDER
from ci_evals.config.providers import load_providers
from ci_evals.config.secrets import JUDGE_KEY
from ci_evals.config.settings import SETTINGS_FILE, load_settings
from ci_evals.errors import UsageError
from ci_evals.git.repository import default_branch, find_repository
from ci_evals.git.working_tree import WorkingTree
from ci_evals.github.install_source import install_source
from ci_evals.github.workflow import WORKFLOW_FILE, workflow_text
from ci_evals.model.plan import Selection
from ci_evals.store.writing import replace_file
from ci_evals.suite.discovery import EVALS_FOLDER
from ci_evals.suite.project import load_what_loads


@dataclass(frozen=True)
class Initialised:
    """The files that `init` wrote and those that it left alone."""

    written: list[Path]
    kept: list[Path]
    source: str
    secrets: list[str]
    """The secrets that the workflow passes on, beside the providers' keys."""
    problems: list[str]
    """The mistakes in files that could not be read for their secrets."""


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
    tree = WorkingTree(folder, repository)
    settings = load_settings(tree)
    providers = load_providers(settings, {}).values()
    # An OIDC token lasts hours, so it is no use as a stored secret.
    keys = [key for each in providers for key in each.key_variables if "OIDC" not in key]
    keys.append(settings.judge.api_key_env or JUDGE_KEY)
    project, problems = load_what_loads(folder, Selection())
    secrets = sorted({*project.secret_names, *settings.harbor.allow_env} - {*keys, "GITHUB_TOKEN"})
    workflow = workflow_text(
        source, branch or default_branch(repository), keys, secrets, tree.source(".")
    )
    done = Initialised([], [], source, secrets, list(map(str, problems)))
    wanted = {
        folder / name: text for name, text in _starter(files("ci_evals.commands") / "starter")
    }
    for part in (EVALS_FOLDER, EXPERIMENTS_FOLDER):
        # A project that has its own needs no example.
        if not force and any((folder / part).glob("[!.]*")):
            done.kept.append(folder / part)
            wanted = {p: text for p, text in wanted.items() if not p.is_relative_to(folder / part)}
    wanted[repository.root / WORKFLOW_FILE] = workflow
    for path, text in wanted.items():
        asked = force or (text is workflow and update_workflow)
        if (path.exists() or path.is_symlink()) and not asked:
            done.kept.append(path)
        else:
            replace_file(path, text)
            done.written.append(path)
    return done


def _refuse_nesting(folder: Path, top: Path) -> None:
    for outer in (each for each in folder.parents if each.is_relative_to(top)):
        part = folder.relative_to(outer).parts[0]
        if part in (EVALS_FOLDER, EXPERIMENTS_FOLDER) and (outer / SETTINGS_FILE).exists():
            raise UsageError(f"This is in {part}/ of the project at {outer}. Run `init` there.")


def _starter(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in sorted(folder.iterdir(), key=lambda each: each.name):
        if entry.is_dir():
            yield from _starter(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.read_text(encoding="utf-8")
