"""Mistakes that only show once evals and experiments are put together."""

from collections.abc import Iterable

from ci_evals.agents.registry import check_cell, check_variant
from ci_evals.config.secrets import missing_key_for_plan
from ci_evals.errors import UsageError
from ci_evals.gateway.prices import is_priced
from ci_evals.graders.registry import check_gradable
from ci_evals.model.cell import Cell
from ci_evals.model.variant import Caller, Variant
from ci_evals.sandbox.registry import check_kind
from ci_evals.suite.project import Project
from ci_evals.suite.selection import check_selection, select_cells

MOST_CELLS = 200_000


def check_project(project: Project) -> None:
    check_kind(project.settings.sandbox, "ci-evals.toml: `sandbox`")
    for variant in project.variants.values():
        if not variant.archived:
            check_variant(variant)
    check_selection(project.variants.values(), project.evals.values(), project.selection)


def runnable_cells(project: Project) -> tuple[list[Cell], list[str]]:
    """The selected cells that can be run, and a notice about each thing that is left out."""
    check_project(project)
    live = [each for each in project.variants.values() if not each.archived]
    cells = select_cells(live, project.evals.values(), project.selection)
    if len(cells) > MOST_CELLS:
        raise UsageError(
            f"These experiments and evals make {len(cells):,} cells, and a plan takes "
            f"{MOST_CELLS:,}. Narrow them with `evals` or `suites`, or with --experiment or --eval."
        )
    # Only `scripts` makes an eval's graders differ from one variant to the next.
    for cell in {(cell.eval, bool(cell.variant.scripts)): cell for cell in cells}.values():
        check_gradable(cell)
    for cell in cells:
        check_cell(cell)
        if cell.judge:
            _check_judge(project, cell.judge, cell.variant)
    notices = []
    if not project.variants:
        notices.append('There is no experiment. Add experiments/<name>.toml with agent = "…".')
    if not project.evals:
        notices.append("There is no eval. Add evals/<name>/PROMPT.md and a grader.")
    left_out = set()
    for variant in dict.fromkeys(cell.variant for cell in cells):
        if variant.optional and (
            names := missing_key_for_plan(variant.provider, project.environment)
        ):
            notices.append(f"Left out the optional `{variant.name}`: {names} is not set.")
            left_out.add(variant)
    cells = [cell for cell in cells if cell.variant not in left_out]
    unjudged = {
        cell: names
        for cell in cells
        if cell.variant.optional
        and cell.judge
        and (names := missing_key_for_plan(cell.judge.provider, project.environment))
    }
    for names in set(unjudged.values()):
        notices.append(f"Optional experiments leave out the judged evals: {names} is not set.")
    unsolved = {c for c in cells if c.variant.applies_solution and not c.eval.solution}
    if unsolved:
        names = ", ".join(sorted({cell.eval.name for cell in unsolved})[:10])
        notices.append(f"The agent `reference` leaves out evals that have no solution/: {names}.")
    return [cell for cell in cells if cell not in unsolved and cell not in unjudged], notices


def _check_judge(project: Project, judge: Caller, variant: Variant) -> None:
    if "chat" not in judge.provider.base_urls:
        raise UsageError(
            f"ci-evals.toml: the judge's provider `{judge.provider.name}` has no Chat Completions "
            'API. Choose a built-in provider, or one with api = "openai".'
        )
    by_default = "model" not in project.settings.judge.model_fields_set
    if by_default and judge.model == (variant.model or "").rpartition("/")[2]:
        raise UsageError(
            f"{variant.sources[0]}: `{judge.model}` is also the default judge, and would grade "
            "itself. Set `model` under [judge] in ci-evals.toml."
        )


def spending_notices(project: Project, callers: Iterable[Caller]) -> list[str]:
    """Warnings about the keys and prices of callers that are about to spend money.

    Raises `UsageError` if a price is unknown and a budget is set, which could then not hold.
    """
    budget, notices = project.settings.budget, []
    for caller in callers:
        if names := missing_key_for_plan(caller.provider, project.environment):
            notices.append(f"Trials that need {names} can't run until it is set.")
        if not is_priced(caller):
            problem = f"{caller.origin}: the price of `{caller.listed_model}` is unknown"
            fix = caller.how_to_price
            if budget.run_usd or budget.trial_usd:
                raise UsageError(f"{problem}, so [budget] could not be enforced. {fix}")
            notices.append(f"{problem}, so its cost will be too. {fix}")
        if budget.trial_usd and not caller.provider.base_urls:
            notices.append(f"`trial_usd` can't stop `{caller.name}`, which bypasses the gateway.")
    return notices
