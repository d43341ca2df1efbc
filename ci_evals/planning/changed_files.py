"""The changed files that explain why a cell is in a plan."""

from bisect import bisect_left
from dataclasses import replace

from ci_evals.config.lock import LOCK_FILE
from ci_evals.config.settings import SETTINGS_FILE
from ci_evals.git.changes import changed_files
from ci_evals.model.cell import Cell
from ci_evals.model.listing import Listing
from ci_evals.planning.scope import CellChange
from ci_evals.suite.project import Project


def explained(scope: list[CellChange], project: Project, base: str) -> list[CellChange]:
    """The same cells, each with the changed files that explain why it is in the plan."""
    assert project.repository
    sources = [_sources(each, project) for each in scope]
    folders = {each.cell.eval.folder for each in scope}
    changed = changed_files(project.repository, base, folders.union(*sources))
    known = set(changed)

    def under(folder: str) -> list[str]:
        # "0" follows "/".
        return changed[bisect_left(changed, f"{folder}/") : bisect_left(changed, f"{folder}0")]

    return [
        replace(each, changed_files=tuple(sorted({*own & known, *under(each.cell.eval.folder)})))
        for each, own in zip(scope, sources, strict=True)
    ]


def _sources(scoped: CellChange, project: Project) -> set[str]:
    """The files outside the eval's folder that may have changed the cell."""
    cell, before = scoped.cell, scoped.before
    sources = {*cell.variant.sources, *(before.variant.sources if before else ())}
    sources.update(cell.eval.sources, before.eval.sources if before else ())
    if scoped.change == "settings" or (before and _from_settings(before) != _from_settings(cell)):
        sources.add(project.tree.source(SETTINGS_FILE))
    if cell.eval.name.partition("/")[0] in project.settings.sync:
        sources.add(project.tree.source(LOCK_FILE))
    old, new = _brought_in(before) if before else {}, _brought_in(cell)
    return sources | {
        side[path].source for side in (old, new) for path in side if old.get(path) != new.get(path)
    }


def _from_settings(cell: Cell) -> tuple[object, ...]:
    return cell.limits.trial_usd, cell.judge and cell.judge.listed_model


def _brought_in(cell: Cell) -> Listing:
    own = cell.eval.workspace
    return {path: file for path, file in cell.workspace().items() if own.get(path) is not file}
