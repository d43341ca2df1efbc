"""The pipeline's steps as functions. docs/python-api.md describes them.

Expected failures raise `ci_evals.errors.CiEvalsError`, whose message names the cause and the fix.
"""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from ci_evals.analysis.assessment import Summary
from ci_evals.analysis.metrics import CellResult, Comparison
from ci_evals.commands import compare as _compare
from ci_evals.commands import export as _export
from ci_evals.commands import merge as _merge
from ci_evals.commands import plan as _plan
from ci_evals.commands import run as _run
from ci_evals.commands import show as _show
from ci_evals.commands.merge import Merged as Merged
from ci_evals.errors import UsageError
from ci_evals.model.plan import Plan, Selection
from ci_evals.planning.plan_file import adopted_folder, read_plan
from ci_evals.results.branch import open_store
from ci_evals.runner.progress import Progress, Silence
from ci_evals.suite.project import Project, load_project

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
    return _export.export(project, write=write, force=force, note=progress.note)


def results(project: Project, *, progress: Progress = _SILENCE) -> list[CellResult]:
    """The selected cells, each with its current trials."""
    return _show.cell_results(project, open_store(project, progress.note))


def compare(project: Project, a: str, b: str, *, progress: Progress = _SILENCE) -> Comparison:
    """The gate's statistics for the variant `b`, with `a` as its base."""
    return _compare.compare(project, a, b, progress.note)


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
