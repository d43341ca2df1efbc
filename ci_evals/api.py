"""The pipeline's steps as functions. docs/python-api.md describes them.

Expected failures raise `ci_evals.errors.CiEvalsError`, whose message names the cause and the fix.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from ci_evals.analysis import comparison
from ci_evals.analysis.export import EXPORT_FILE, export_text
from ci_evals.analysis.outcome import assess, below_minimum, without_verdicts
from ci_evals.analysis.results import CellResult
from ci_evals.config.cache import cache_folder
from ci_evals.config.scrubbing import secret_scrubber
from ci_evals.errors import CiEvalsError, UsageError, suggest
from ci_evals.git.remote import Remote
from ci_evals.github.base import require_commit
from ci_evals.github.event import current_event
from ci_evals.github.outputs import LARGEST_SUMMARY, write_summary
from ci_evals.github.planning import approval_advice, plan_for_event, resolve_base
from ci_evals.github.published import open_store
from ci_evals.model.plan import Plan, Selection
from ci_evals.planning.files import adopted_folder, locate, read_plan
from ci_evals.planning.intake import take_bundles
from ci_evals.planning.plan import make_plan
from ci_evals.planning.results import export_columns, results_by_variant
from ci_evals.planning.survey import outcome_with_no_plan, survey
from ci_evals.report.summary import Summary
from ci_evals.report.terminal import plan_in_brief
from ci_evals.runner.progress import Progress, Silence
from ci_evals.store.bundle import add_bundle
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
    store = open_store(project, progress.note)
    folder = Path(adopt_into) if adopt_into else None
    return plan_for_event(project, store, base, force=force, adopt_into=folder, note=progress.note)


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
    progress: Progress = _SILENCE,
) -> Summary:
    """Runs what `plan`, or a new plan, still lacks, into results/ or the bundle `output`."""
    from ci_evals.runner.disk import take_rescued
    from ci_evals.runner.shard import run_shard, shard_of

    plan, adopted = _opened(plan, adopted)
    store = open_store(project, progress.note)
    store = store.reading_also(Path(adopted)) if adopted else store
    store = store.writing_to(Path(output)) if output else store
    if rescued := take_rescued(cache_folder(project.environment), store):
        progress.note(f"Trials that the last run couldn't store, and now are: {rescued}.")
    if plan is None:
        plan = make_plan(project, store, resolve_base(project, base), force=force)
    elif plan.hold:
        raise UsageError("This plan is on hold, so it has no shards to run.")
    cells, budget = shard_of(plan, shard)
    if (
        plan.gate
        and plan.base
        and project.repository
        and any(c.change == "compared" for c in cells)
    ):
        require_commit(Remote(project.repository, project.environment), plan.base)
    for notice in plan.notices if shard is None else ():
        progress.note(notice)
    progress.note(plan_in_brief(plan) if shard is None else f"Running the shard {shard}.")
    run_shard(project, store, plan, locate(project, plan, cells), budget, sandbox, jobs, progress)
    if shard is None:
        return Summary(assess(plan, store.histories))
    return Summary(
        without_verdicts(assess(plan.model_copy(update={"cells": tuple(cells)}), store.histories))
    )


def _opened(
    plan: Plan | StrPath | None, adopted: StrPath | None
) -> tuple[Plan | None, StrPath | None]:
    if plan is None or isinstance(plan, Plan):
        return plan, adopted
    return read_plan(Path(plan)), adopted or adopted_folder(Path(plan))


@dataclass
class Merged:
    summary: Summary
    markdown: str
    failures: list[CiEvalsError] = field(default_factory=list)
    """Of commenting and publishing, neither of which stops the other."""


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
    """Adds bundles to the store, writes the export, and sums the plan up."""
    from ci_evals.github import merge as github
    from ci_evals.github.publish import source_branch
    from ci_evals.report.markdown import summary_markdown

    plan, adopted = _opened(plan, adopted)
    bundles = [bundles] if isinstance(bundles, str | PathLike) else bundles
    if comment:
        github.check_can_comment(project)
    if publish:
        source_branch(project)
    store, event = open_store(project, progress.note), current_event(project.environment)
    intake = take_bundles(store, [Path(each) for each in bundles], plan)
    if bundles:
        progress.note(f"New trials and grades in the bundles: {intake.added}.")
    if adopted:
        add_bundle(store, Path(adopted), intake)
    found = survey(project, store, plan)
    replace_file(project.root / EXPORT_FILE, export_text(found.columns))
    outcome = assess(plan, store.histories) if plan else outcome_with_no_plan(found.cells, intake)
    summary = Summary(
        outcome=outcome,
        below_minimum=below_minimum(project.settings.gate, outcome.plan, found.rates),
        problems=list(dict.fromkeys(intake.refused)),
        approval=approval_advice(event),
        report_url=event.run_url if event else None,
        planned=plan is not None,
    )
    scrub = secret_scrubber(project.providers.values(), project.environment).text
    merged = Merged(summary, scrub(summary_markdown(summary, LARGEST_SUMMARY)))
    with _noting(merged.failures):
        write_summary(project.environment, merged.markdown)
    if comment:
        with _noting(merged.failures):
            progress.note(github.comment(project, summary, scrub))
    if publish:
        with _noting(merged.failures):
            github.publish_and_revalidate(project, progress.note)
    return merged


@contextmanager
def _noting(failures: list[CiEvalsError]) -> Iterator[None]:
    try:
        yield
    except CiEvalsError as failure:
        failures.append(failure)


def export(project: Project, *, write: bool = True, progress: Progress = _SILENCE) -> bool:
    """Writes agent-results.json. Returns whether it was already up to date."""
    text = export_text(export_columns(project, open_store(project, progress.note)))
    path, current = project.root / EXPORT_FILE, False
    with suppress(OSError, ValueError):
        current = json.loads(path.read_bytes()) == json.loads(text)
    if write:
        replace_file(path, text)
    return current


def results(project: Project, *, progress: Progress = _SILENCE) -> list[CellResult]:
    """The selected cells, each with its current trials."""
    check_selection(project.variants.values(), project.evals.values(), project.selection)
    store = open_store(project, progress.note)
    return [cell for _, cells in results_by_variant(project, store) for cell in cells]


def compare(
    project: Project, a: str, b: str, *, progress: Progress = _SILENCE
) -> comparison.Comparison:
    """The gate's statistics for the variant `b`, with `a` as its base."""
    check_selection(project.variants.values(), project.evals.values(), project.selection)
    for name in (a, b):
        if name not in project.variants:
            own = [each.name for each in project.variants.values() if each.experiment == name]
            hint = f"It has several: {', '.join(own)}." if own else suggest(name, project.variants)
            raise UsageError(f"`{name}` is not a variant. {hint}")
    store = open_store(project, progress.note)
    found = {variant.name: cells for variant, cells in results_by_variant(project, store, {a, b})}
    return comparison.compare((a, b), found.get(a, []), found.get(b, []))
