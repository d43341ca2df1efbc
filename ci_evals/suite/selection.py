"""Which cells the experiments ask for, and which of them the selectors pick."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from ci_evals.config.experiments import Experiment
from ci_evals.errors import UsageError, suggest
from ci_evals.model.cell import Cell
from ci_evals.model.eval import Eval
from ci_evals.model.plan import Selection
from ci_evals.model.variant import Variant

FIXTURE_SUFFIX = "--fixture"


def matches(name: str, pattern: str) -> bool:
    """Whether a name matches a glob, or lies in the folder that the pattern names."""
    pattern = pattern.rstrip("/")
    return name == pattern or fnmatchcase(name, pattern) or name.startswith(pattern + "/")


def _selected(names: Iterable[str], patterns: Sequence[str] | None) -> bool:
    """Whether the patterns pick something with these names.

    One that starts with `!` leaves out what it matches, and the last that matches decides.
    """
    if not patterns:
        return True
    names = list(names)
    for pattern in reversed(patterns):
        if any(matches(name, pattern.removeprefix("!")) for name in names):
            return not pattern.startswith("!")
    return patterns[0].startswith("!")


def _model_names(listed: str | None) -> list[str]:
    return [listed, listed.partition("/")[2]] if listed else []


def unlisted_models(
    experiment: Experiment, everyone: Sequence[Experiment], selection: Selection
) -> list[str]:
    """The models that `--model` adds to an experiment, which it may beside `--experiment`."""
    chosen = [each for each in everyone if _selected([each.name], selection.experiments)]
    if not selection.experiments or experiment not in chosen:
        return []
    listed = [name for each in chosen for model in each.keys.models for name in _model_names(model)]
    return [
        model
        for model in dict.fromkeys(selection.models)
        if not set(model) & set("*?[!") and not _selected(listed, [model])
    ]


def select_cells(
    variants: Iterable[Variant], evals: Collection[Eval], selection: Selection
) -> list[Cell]:
    """The cells that the variants ask for and the selectors pick."""
    picked = [
        each
        for each in evals
        if _selected([each.name], selection.evals) and _selected(each.suites, selection.suites)
    ]
    cells: list[Cell] = []
    for variant in variants:
        if picks_variant(variant, selection):
            own = [
                e
                for e in picked
                if _selected([e.name], variant.evals)
                and _selected(e.suites, variant.suites)
                and not (variant.without_skills and e.needs_skills)
            ]
            cells += [Cell(variant, each) for each in own[: selection.limit]]
    return cells


def picks_variant(variant: Variant, selection: Selection) -> bool:
    models = _model_names(variant.listed_model)
    return _selected(_names(variant), selection.experiments) and _selected(models, selection.models)


def _names(variant: Variant) -> list[str]:
    return [variant.name, variant.experiment.removesuffix(FIXTURE_SUFFIX)]


def check_selection(
    variants: Collection[Variant], evals: Collection[Eval], selection: Selection
) -> None:
    """Raises `UsageError` for a pattern that matches nothing, which is always a mistake."""
    names = [each.name for each in evals]
    suites = {suite for each in evals for suite in each.suites}
    for variant in variants:
        if not variant.archived:
            _require_matches(
                variant.evals or (), names, f"{variant.sources[0]}: `evals` entry", "eval"
            )
            _require_matches(
                variant.suites or (), suites, f"{variant.sources[0]}: `suites` entry", "suite"
            )
    models = {name for each in variants for name in _model_names(each.listed_model)}
    check_experiments(variants, selection, "--experiment")
    _require_matches(selection.evals, names, "--eval", "eval")
    _require_matches(selection.suites, suites, "--suite", "suite")
    _require_matches(selection.models, models, "--model", "model that an experiment lists")
    stated = selection.experiments or selection.evals or selection.suites or selection.models
    if stated and not select_cells(variants, evals, selection):
        raise UsageError(
            "Together the selectors match no cell. Drop one, or check the experiment's `evals` "
            "and `suites`."
        )


def check_suites(evals: Iterable[Eval], patterns: Iterable[str]) -> None:
    suites = {suite for each in evals for suite in each.suites}
    _require_matches(patterns, suites, "ci-evals.toml: `workflow.suites` entry", "suite")


def check_experiments(variants: Iterable[Variant], selection: Selection, where: str) -> None:
    names = {name for each in variants for name in _names(each)}
    _require_matches(selection.experiments, names, where, "experiment")


def _require_matches(
    patterns: Iterable[str], names: Collection[str], where: str, noun: str
) -> None:
    for pattern in patterns:
        if not _selected(names, [pattern.removeprefix("!")]):
            raise UsageError(f"{where} `{pattern}` matches no {noun}. {suggest(pattern, names)}")
