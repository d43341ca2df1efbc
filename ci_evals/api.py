"""The pipeline's steps as functions. docs/python-api.md describes them.

Expected failures raise `ci_evals.errors.CiEvalsError`, whose message names the cause and the fix.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path

from ci_evals.analysis.assessment import Summary
from ci_evals.analysis.metrics import CellResult, Comparison
from ci_evals.commands import merge as _merge
from ci_evals.commands import plan as _plan
from ci_evals.commands import run as _run
from ci_evals.commands.merge import Merged as Merged
from ci_evals.errors import UsageError, suggest
from ci_evals.model.plan import Plan, Selection
from ci_evals.planning.plan_file import adopted_folder, read_plan
from ci_evals.results.branch import open_store
from ci_evals.results.cells import cell_results, compare_variants, export_columns
from ci_evals.results.export import EXPORT_FILE, export_text, read_export, why_not_overwrite
from ci_evals.runner.progress import Progress, Silence
from ci_evals.store.writing import replace_file
from ci_evals.suite.project import Project, load_project
from ci_evals.suite.selection import check_selection

StrPath = str | PathLike[str]
_SILENCE: Progress = Silence()


def load(
    path: StrPath = ".",
    *,
    experiments: Sequence[str] = (),
    evals: Sequence[str] = (),
    suites: Sequence[str] = (),
    models: Sequence[str] = (),
) -> Project:
    """The project at or above `path`. The selectors apply to whatever is then done with it."""
    if not Path(path).exists():
        raise UsageError(f"{path} doesn't exist. Name the project's folder.")
    given = {"experiments": experiments, "evals": evals, "suites": suites, "models": models}
    selection = Selection.model_validate(
        {name: (each,) if isinstance(each, str) else tuple(each) for name, each in given.items()}
    )
    return load_project(Path(path), selection)


def plan(
    project: Project,
    *,
    base: str | None = None,
    force: bool = False,
    adopt_into: StrPath | None = None,
    progress: Progress = _SILENCE,
) -> Plan:
    """What would run, and why. In Actions, earlier runs' trials are copied to `adopt_into`."""
    return _plan.plan(project, base, force=force, adopt_into=_path(adopt_into), note=progress.note)


def run(
    project: Project,
    plan: Plan | StrPath | None = None,
    *,
    base: str | None = None,
    force: bool = False,
    shard: str | None = None,
    output: StrPath | None = None,
    adopted: StrPath | None = None,
    sandbox: str | None = None,
    jobs: int | None = None,
    verbose: bool = False,
    replay_only: bool = False,
    progress: Progress = _SILENCE,
) -> Summary:
    """Runs what `plan`, or a new plan, still lacks, into results/ or the bundle `output`."""
    if jobs is not None and jobs < 1:
        raise UsageError(f"`jobs` must be at least 1, but is {jobs}. Pass None for the default.")
    if sandbox == "":
        raise UsageError("`sandbox` is empty. Name one, or pass None for the default.")
    loaded, adopted_from = _plan_and_adopted(plan, adopted)
    options = _run.RunOptions(
        base, force, shard, _path(output), adopted_from, sandbox, jobs, verbose, replay_only
    )
    return _run.run(project, loaded, options, progress)


def merge(
    project: Project,
    bundles: Sequence[StrPath] | StrPath = (),
    *,
    plan: Plan | StrPath | None = None,
    adopted: StrPath | None = None,
    comment: bool = False,
    publish: bool = False,
    progress: Progress = _SILENCE,
) -> Merged:
    """Adds bundles to the store, writes the export, and summarises the plan."""
    loaded, adopted_from = _plan_and_adopted(plan, adopted)
    folders = [Path(bundles)] if isinstance(bundles, str | PathLike) else list(map(Path, bundles))
    return _merge.merge(
        project,
        folders,
        loaded,
        adopted=adopted_from,
        comment=comment,
        publish=publish,
        note=progress.note,
    )


def export(
    project: Project, *, write: bool = True, force: bool = False, progress: Progress = _SILENCE
) -> bool:
    """Writes agent-results.json for the whole project. Returns whether it was up to date."""
    project = project.reselected(Selection())
    columns = export_columns(project, open_store(project, progress.note))
    text = export_text(columns)
    path, current = project.root / EXPORT_FILE, False
    with suppress(OSError, ValueError, RecursionError):
        current = json.loads(path.read_bytes()) == json.loads(text)
    if write:
        if not force and (problem := why_not_overwrite(columns, read_export(path))):
            raise UsageError(problem)
        replace_file(path, text)
    return current


def results(project: Project, *, progress: Progress = _SILENCE) -> list[CellResult]:
    """The selected cells, each with its current trials."""
    return cell_results(project, open_store(project, progress.note))


def compare(project: Project, a: str, b: str, *, progress: Progress = _SILENCE) -> Comparison:
    """The gate's statistics for the variant `b`, with `a` as its base."""
    check_selection(project.variants.values(), project.evals.values(), project.selection)
    for name in (a, b):
        if name not in project.variants:
            own = [each.name for each in project.variants.values() if each.experiment == name]
            hint = f"It has several: {', '.join(own)}." if own else suggest(name, project.variants)
            raise UsageError(f"`{name}` is not a variant. {hint}")
    found = compare_variants(project, open_store(project, progress.note), a, b)
    if found is None:
        raise UsageError(
            f"`{a}` and `{b}` have no eval with current results in common. Run both with "
            "`ci-evals run`."
        )
    return found


def _plan_and_adopted(
    plan: Plan | StrPath | None, adopted: StrPath | None
) -> tuple[Plan | None, Path | None]:
    """The plan, and the folder of its adopted trials, which is beside a plan file."""
    if plan is None or isinstance(plan, Plan):
        return plan, _path(adopted)
    return read_plan(Path(plan)), _path(adopted) or adopted_folder(Path(plan))


def _path(path: StrPath | None) -> Path | None:
    if path == "":
        raise UsageError("A path is empty. Name a folder, or pass None for the default.")
    return None if path is None else Path(path)
