"""Reading the results of variants that are to be compared."""

from collections.abc import Collection
from dataclasses import replace

from ci_evals.analysis.comparison import Comparison as Comparison
from ci_evals.analysis.comparison import compare_results
from ci_evals.analysis.metrics import CellResult
from ci_evals.analysis.statistics import Count
from ci_evals.model.cell import Cell
from ci_evals.model.checks import SkillCheck
from ci_evals.results.cells import results_by_variant
from ci_evals.results.export import baseline_of
from ci_evals.store.store import Store
from ci_evals.suite.project import Project


def compare_variants(project: Project, store: Store, a: str, b: str) -> Comparison | None:
    """The variant `b` with `a` as its base, or None if they share no eval with current results."""
    found = {variant.name: cells for variant, cells in results_by_variant(project, store, {a, b})}
    made = compare_results((a, b), found.get(a, []), found.get(b, []))
    loads = (
        _skill_loads(Cell(project.variants[b], project.evals[e.eval]), e) for e in found.get(b, [])
    )
    return made and replace(made, loaded=sum(loads, Count()))


def _skill_loads(cell: Cell, result: CellResult) -> Count:
    """How many of a cell's trials loaded a skill that it checks for, or else any that it offers."""
    checks = [each for each in cell.eval.checks if isinstance(each, SkillCheck)]
    wanted = {each.skill for each in checks if each.least} if checks else set(cell.skill_pages())
    if not wanted or cell.variant.without_skills:
        return Count()
    loaded = [each.attempt.skills_loaded for each in result.current.scored]
    hits = [not wanted.isdisjoint(each) for each in loaded if each is not None]
    return Count(sum(hits), len(hits))


def baseline_comparisons(
    project: Project, store: Store, names: Collection[str]
) -> list[Comparison]:
    """Each variant with its `baseline`, if either of them is among `names`."""
    found = (
        compare_variants(project, store, base.name, variant.name)
        for variant in project.variants.values()
        if (base := baseline_of(variant, project.variants))
        and (base.name in names or variant.name in names)
    )
    return list(filter(None, found))
