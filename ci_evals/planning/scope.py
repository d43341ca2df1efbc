"""Which cells a change touches, and the changed files that explain it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ci_evals.agents.registry import check_variant
from ci_evals.config.lock import LOCK_FILE
from ci_evals.config.settings import SETTINGS_FILE
from ci_evals.errors import UsageError
from ci_evals.git.changes import changed_files
from ci_evals.model.cell import Cell
from ci_evals.model.listing import Listing
from ci_evals.model.plan import Change, RemovedCell, Selection, Target
from ci_evals.model.variant import Variant
from ci_evals.suite.fingerprints import Fingerprinter, agent_digest, same_task, task_digest
from ci_evals.suite.project import Project
from ci_evals.suite.selection import select_cells


@dataclass(frozen=True)
class CellChange:
    """A cell that belongs in a plan, and how it differs from the base."""

    cell: Cell
    target: Target
    change: Change | None = None
    changed_files: tuple[str, ...] = ()
    before: Cell | None = None
    """The cell as it was at the base."""
    base: Cell | None = None
    """The same as `before`, but with the present graders if the two are compared."""
    base_target: Target | None = None


def whole_scope(cells: Iterable[Cell], fingerprinter: Fingerprinter) -> list[CellChange]:
    return [CellChange(cell, fingerprinter.target(cell)) for cell in cells]


def changed_scope(
    cells: Sequence[Cell],
    project: Project,
    base: Project,
    fingerprinter: Fingerprinter,
) -> tuple[list[CellChange], list[RemovedCell]]:
    """The cells that differ from the base, and those of the base that are gone."""
    earlier = _cells_of(base)
    partners = pair_variants(project.variants.values(), filter(_is_sound, base.variants.values()))
    scope, renames = [], _Renames(project, base, partners)
    for cell in cells:
        partner = partners.get(cell.variant.name)
        before = earlier.get((partner.name, cell.eval.name)) if partner else None
        found = _difference(cell, before, fingerprinter)
        if before is None and (other := renames.predecessor(cell, partner)):
            # A new name mustn't be a way round the gate.
            renamed = _difference(cell, other, fingerprinter)
            found = renamed if renamed and renamed.change == "compared" else found
        if found:
            scope.append(found)
    kept = {(partners[name].name, eval) for name, eval in _cells_of(project) if name in partners}
    return scope, [RemovedCell(variant=v, eval=e) for v, e in earlier if (v, e) not in kept]


class _Renames:
    """Finds the base's cell for one whose eval or experiment is renamed, or is git-ignored."""

    def __init__(self, project: Project, base: Project, partners: Mapping[str, Variant]) -> None:
        gone = [each for each in base.variants.values() if each not in partners.values()]
        self._variants = {agent_digest(each): each for each in gone if _is_sound(each)}
        self._evals = {
            task_digest(each): each
            for name, each in base.evals.items()
            if name not in project.evals
        }
        self._base = base

    def predecessor(self, cell: Cell, partner: Variant | None) -> Cell | None:
        variant = partner or self._variants.get(agent_digest(cell.variant))
        name, base = cell.eval.name, self._base
        eval = (
            base.evals.get(name)
            or base.borrowed.get(name)
            or self._evals.get(task_digest(cell.eval))
        )
        if (
            variant
            and eval
            and not variant.archived
            and select_cells([variant], [eval], Selection())
        ):
            return Cell(variant, eval)
        return None


def _is_sound(variant: Variant) -> bool:
    """Whether a variant of the base could run. If not, the change may be its repair."""
    try:
        check_variant(variant)
    except UsageError:
        return False
    return True


def _cells_of(project: Project) -> dict[tuple[str, str], Cell]:
    live = (each for each in project.variants.values() if not each.archived)
    return {
        cell.key: cell for cell in select_cells(live, project.evals.values(), project.selection)
    }


def pair_variants(now: Iterable[Variant], before: Iterable[Variant]) -> dict[str, Variant]:
    """Each variant's counterpart at the base, matched by experiment and model.

    A model that is swapped one for one pairs with the one it replaces.
    """
    sides: dict[str, tuple[list[Variant], list[Variant]]] = defaultdict(lambda: ([], []))
    for side, variants in enumerate((now, before)):
        for variant in variants:
            sides[variant.experiment][side].append(variant)
    partners: dict[str, Variant] = {}
    for ours, theirs in sides.values():
        unmatched = {each.listed_model: each for each in theirs}
        added = [each for each in ours if each.listed_model not in unmatched]
        partners |= {e.name: unmatched.pop(e.listed_model) for e in ours if e not in added}
        if len(added) == len(unmatched) == 1:
            partners[added[0].name] = next(iter(unmatched.values()))
    return partners


def under_present_graders(before: Cell, now: Cell) -> Cell:
    """The base's side of a comparison: its own inputs, judged as the change's side is."""
    same_model = before.variant.listed_model == now.variant.listed_model
    variant = replace(
        before.variant,
        scripts=now.variant.scripts,
        judge=now.variant.judge,
        pricing=now.variant.pricing if same_model else before.variant.pricing,
    )
    return Cell(variant, before.eval.graded_like(now.eval))


def _difference(cell: Cell, before: Cell | None, fingerprinter: Fingerprinter) -> CellChange | None:
    """How a cell differs from its counterpart at the base, or None if it doesn't."""
    if before is None:
        return CellChange(cell, fingerprinter.target(cell), "new")
    ours, theirs = cell.variant, before.variant
    if fingerprinter.parts(cell) == fingerprinter.parts(before) and (
        (cell.limits, ours.runs) == (before.limits, theirs.runs)
    ):
        return None
    target, then = fingerprinter.target(cell), fingerprinter.target(before)
    if not same_task(cell, before):
        return CellChange(cell, target, "edited", before=before, base=before, base_target=then)
    base = under_present_graders(before, cell)
    regraded = fingerprinter.target(base)
    if (regraded.attempt_fingerprint, regraded.limits) != (
        target.attempt_fingerprint,
        target.limits,
    ):
        return CellChange(cell, target, "compared", before=before, base=base, base_target=regraded)
    same_graders = then.grade_fingerprint == target.grade_fingerprint
    change: Change = "runs" if same_graders and ours.runs != theirs.runs else "regraded"
    return CellChange(cell, target, change, before=before, base=before, base_target=then)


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
    if before and _from_settings(before) != _from_settings(cell):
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
