"""Running one shard of a plan, or all of it, from choosing a sandbox to clearing up."""

from collections.abc import Sequence

from ci_evals.analysis.outcome import assess
from ci_evals.analysis.standing import standing
from ci_evals.config.cores import core_count
from ci_evals.errors import UsageError, suggest
from ci_evals.model.plan import Plan, PlannedCell
from ci_evals.planning.files import Located
from ci_evals.runner.execute import execute, require_keys
from ci_evals.runner.lab import open_lab, require_fit
from ci_evals.runner.progress import Progress
from ci_evals.sandbox.registry import check_kind
from ci_evals.store.store import Store
from ci_evals.suite.project import Project

_MOST_JOBS = 16


def default_jobs(*, uses_model: bool) -> int:
    """A trial with a model mostly waits for it."""
    return min(_MOST_JOBS, core_count() * (2 if uses_model else 1))


def shard_of(plan: Plan, shard: str | None) -> tuple[list[PlannedCell], float | None]:
    """The cells to run, and their budget."""
    if shard is None:
        return [cell for cell in plan.cells if cell.shard], plan.budget_usd
    budgets = {each.id: each.budget_usd for each in plan.shards}
    if shard not in budgets:
        raise UsageError(f"The plan has no shard `{shard}`. {suggest(shard, budgets)}")
    return [cell for cell in plan.cells if cell.shard == shard], budgets[shard]


def run_shard(
    project: Project,
    store: Store,
    plan: Plan,
    cells: Sequence[Located],
    budget: float | None,
    sandbox: str | None,
    jobs: int | None,
    progress: Progress,
) -> None:
    check_kind(sandbox or "auto", "--sandbox")
    named = project.settings.sandbox
    if sandbox and sandbox != "auto" and named not in ("auto", sandbox):
        raise UsageError(
            f"ci-evals.toml counts only results from `{named}`, so trials in `{sandbox}` would be "
            'paid for and ignored. Drop --sandbox, or set sandbox = "auto" there.'
        )
    if not cells:
        return
    require_keys(project, cells, store)
    _refuse_superseded(cells, store)
    everyone = [cell for each in cells for cell in (each.cell, each.base) if cell]
    uses_model = any(cell.variant.model for cell in everyone)
    kind = named if named != "auto" else sandbox
    with open_lab(project, store, kind, progress, budget_usd=budget, uses_model=uses_model) as lab:
        require_fit(lab, everyone)
        # The budget is the plan's, so what an earlier try at it spent still counts.
        own = plan.model_copy(update={"cells": tuple(each.planned for each in cells)})
        lab.gateway.budget.charge(assess(own, store.histories).spent.known)
        execute(lab, plan, cells, jobs or default_jobs(uses_model=uses_model), progress)


def _refuse_superseded(cells: Sequence[Located], store: Store) -> None:
    for planned in (each.planned for each in cells if each.planned.set.generation):
        current = standing(store.histories(planned.target.attempt_fingerprint), planned.target).set
        if current.generation > planned.set.generation:
            raise UsageError(
                f"The plan is out of date: `{planned.variant}` on `{planned.eval}` has been forced "
                "since, so these trials would be paid for and ignored. Run `ci-evals plan` again."
            )
