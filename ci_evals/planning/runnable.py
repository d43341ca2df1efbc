"""Which cells can run, and the mistakes that show only when evals meet experiments."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ci_evals.agents.registry import check_cell, check_variant
from ci_evals.config.secrets import is_set_for_plan, missing_key_for_plan
from ci_evals.errors import UsageError, collecting, listed_problems, suggest
from ci_evals.gateway.prices import is_priced
from ci_evals.graders.registry import check_gradable
from ci_evals.model.cell import Cell
from ci_evals.model.checks import CallCheck
from ci_evals.model.eval import Eval
from ci_evals.model.variant import Caller, Variant
from ci_evals.sandbox.buildkit import buildkit_features, missing_buildkit
from ci_evals.sandbox.registry import check_kind
from ci_evals.suite.project import Project
from ci_evals.suite.selection import check_selection, check_suites, select_cells
from ci_evals.suite.variants import pasted_model_notice

MOST_CELLS = 200_000


def check_project(project: Project) -> None:
    check_kind(project.settings.sandbox, "ci-evals.toml: `sandbox`")
    for variant in project.live_variants:
        check_variant(variant)
    check_suites(project.evals.values(), project.settings.workflow.suites)
    check_selection(project.variants.values(), project.evals.values(), project.selection)


def runnable_cells(project: Project) -> tuple[list[Cell], list[str]]:
    """The selected cells that can be run, and a notice about each thing that is left out."""
    check_project(project)
    cells = select_cells(project.live_variants, project.evals.values(), project.selection)
    if len(cells) > MOST_CELLS:
        raise UsageError(
            f"These experiments and evals make {len(cells):,} cells, and a plan takes "
            f"{MOST_CELLS:,}. Narrow them with `evals` or `suites`, or with --experiment or --eval."
        )
    check_cells(project, cells)
    notices = _notices(project, cells)
    if not project.variants:
        notices.append('There is no experiment. Add experiments/<name>.toml with agent = "…".')
    if not project.evals:
        notices.append(
            "There is no eval. Add evals/<name>/PROMPT.md and a grader, or name the folders of "
            "skills that have an evals.json in `paths` under [skills]."
        )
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


def check_cells(project: Project, cells: Sequence[Cell]) -> None:
    """Raises `UsageError` with every reason for which one of the cells can't be run."""
    evals = dict.fromkeys(cell.eval for cell in cells)
    problems = [UsageError(text) for each in evals for text in each.refusals]
    problems += map(UsageError, _needing_buildkit(project, evals))
    for cell in (each for each in cells if not each.eval.refusals):
        with collecting(problems):
            check_gradable(cell)
            check_cell(cell)
            _check_secrets(project, cell)
            if cell.judge:
                _check_judge(project, cell.judge, cell.variant)
    if problems:
        raise UsageError(listed_problems(problems))


def _needing_buildkit(project: Project, evals: Iterable[Eval]) -> list[str]:
    needs = [
        (image.context[image.dockerfile].source, features)
        for machine in filter(None, (each.machine for each in evals))
        for image in (machine.image, *(each.image for each in machine.sidecars))
        if (features := buildkit_features(image))
    ]
    missing = missing_buildkit(project.environment) if needs else None
    if not missing:
        return []
    return [
        f"{source}: uses {'; '.join(features)}, which only BuildKit builds. {missing}, or leave "
        "the task out with `evals`."
        for source, features in needs
    ]


def _check_secrets(project: Project, cell: Cell) -> None:
    """Refuses a secret that is a model's key, or that only another repository asks for."""
    environment, theirs, ours = project.environment, cell.eval.world, cell.variant.world
    unapproved = {*theirs.secrets} - {*ours.secrets}
    unapproved |= {*theirs.setup_secrets} - {*ours.secrets, *ours.setup_secrets}
    if unapproved and cell.eval.name.partition("/")[0] in project.settings.sync:
        raise UsageError(
            f"{cell.eval.folder}: comes from another repository, and asks for the secret "
            f"{min(unapproved)}. To allow that, name it in {cell.variant.sources[0]} too."
        )
    for name in (*cell.world.secrets, *cell.world.setup_secrets):
        value = environment.get(name, "").strip()
        same = [
            key for key in project.key_names if value and environment.get(key, "").strip() == value
        ]
        if name in project.key_names or same:
            owner = cell.secret_owner(name)
            raise UsageError(
                f"{owner}: the secret {name} is a model provider's key, which never enters a "
                "sandbox. Remove it: agents reach their model through the gateway."
            )


def _notices(project: Project, cells: Sequence[Cell]) -> list[str]:
    """Warnings about cells that can run, but perhaps not as their author meant."""
    variants = dict.fromkeys(cell.variant for cell in cells)
    notices = list(filter(None, map(pasted_model_notice, variants)))
    for each in dict.fromkeys(cell.eval for cell in cells):
        own = each.workspace
        if replaced := [
            p for p in own if p in each.files and each.files[p].digest != own[p].digest
        ]:
            notices.append(
                f"{each.folder}: `files` replaces the eval's own {', '.join(replaced[:5])}. To lay "
                "a folder under the eval's files instead, use `template`."
            )
    for cell in cells:
        if cell.eval.machine and (cell.variant.setup or cell.variant.image):
            notices.append(
                f"{cell.variant.sources[0]}: `setup` and `image` don't apply to Harbor tasks, "
                "which define their own container."
            )
        for name in cell.secret_names:
            if not is_set_for_plan(name, project.environment):
                notices.append(f"Trials that need the secret {name} can't run until it is set.")
    return list(dict.fromkeys([*notices, *_unmatched_names(cells)]))


def _unmatched_names(cells: Sequence[Cell]) -> Iterator[str]:
    """Notices about skills and servers that an eval's checks name, and none of its cells has."""
    by_eval = defaultdict(list)
    for cell in cells:
        if (
            cell.variant.model
            and not cell.variant.without_skills
            and any(isinstance(e, CallCheck) for e in cell.eval.checks)
        ):
            by_eval[cell.eval].append(cell)
    for eval, own in by_eval.items():
        skills = {name for cell in own for name in cell.skill_pages()}
        servers = {name for cell in own for name in cell.mcp_servers}
        checks = (each for each in eval.checks if isinstance(each, CallCheck))
        for calls in filter(None, (one for e in checks for one in (e.calls, e.before, e.after))):
            start = f"{eval.folder}: a check names the"
            if calls.skill and calls.skill not in skills:
                yield (
                    f"{start} skill `{calls.skill}`, which no agent gets. "
                    f"{suggest(calls.skill, skills)}"
                )
            if calls.server and not any(re.fullmatch(calls.server, each) for each in servers):
                yield (
                    f"{start} server `{calls.server}`, which no agent gets. "
                    f"{suggest(calls.server, servers)}"
                )


def _check_judge(project: Project, judge: Caller, variant: Variant) -> None:
    if not judge.provider.base_urls:
        raise UsageError(
            f"ci-evals.toml: the judge's provider `{judge.provider.name}` has no API that ci-evals "
            "can call. Choose another."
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
