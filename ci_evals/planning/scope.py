"""Which cells a change touches."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ci_evals.agents.registry import check_variant
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Change, RemovedCell, Selection, Target
from ci_evals.model.variant import Variant
from ci_evals.planning.fingerprints import Fingerprinter, agent_digest, same_task, task_digest
from ci_evals.suite.project import Project
from ci_evals.suite.selection import select_cells

_OF_GRADERS = ("hidden", "checks", "grade", "solution", "judged", "evidence", "verifier")


@dataclass(frozen=True)
class Scoped:
    cell: Cell
    target: Target
    change: Change | None = None
    changed_files: tuple[str, ...] = ()
    before: Cell | None = None
    """As it was at the base."""
    base: Cell | None = None
    """The same, but if it is compared, under the present graders."""
    base_target: Target | None = None


def whole_scope(cells: Iterable[Cell], printer: Fingerprinter) -> list[Scoped]:
    return [Scoped(cell, printer.target(cell)) for cell in cells]


def changed_scope(
    cells: Sequence[Cell],
    project: Project,
    base: Project,
    printer: Fingerprinter,
) -> tuple[list[Scoped], list[RemovedCell]]:
    earlier = _cells_of(base)
    partners = pair_variants(project.variants.values(), filter(_is_sound, base.variants.values()))
    scope, renames = [], _Renames(project, base, partners)
    for cell in cells:
        partner = partners.get(cell.variant.name)
        before = earlier.get((partner.name, cell.eval.name)) if partner else None
        found = _difference(cell, before, printer)
        if before is None and (other := renames.predecessor(cell, partner)):
            # A new name mustn't be a way round the gate.
            renamed = _difference(cell, other, printer)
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
    """The change may be the repair of an experiment that couldn't run."""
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
    """By experiment and model. A model swapped one for one pairs with the one it replaces."""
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
    graders = {name: getattr(now.eval, name) for name in _OF_GRADERS}
    return Cell(variant, replace(before.eval, **graders))


def _difference(cell: Cell, before: Cell | None, printer: Fingerprinter) -> Scoped | None:
    if before is None:
        return Scoped(cell, printer.target(cell), "new")
    ours, theirs = cell.variant, before.variant
    if printer.parts(cell) == printer.parts(before) and (
        (cell.limits, ours.runs) == (before.limits, theirs.runs)
    ):
        return None
    target, then = printer.target(cell), printer.target(before)
    if not same_task(cell, before):
        return Scoped(cell, target, "edited", before=before, base=before, base_target=then)
    base = under_present_graders(before, cell)
    regraded = printer.target(base)
    if (regraded.attempt_fingerprint, regraded.limits) != (
        target.attempt_fingerprint,
        target.limits,
    ):
        return Scoped(cell, target, "compared", before=before, base=base, base_target=regraded)
    same_graders = then.grade_fingerprint == target.grade_fingerprint
    change: Change = "runs" if same_graders and ours.runs != theirs.runs else "regraded"
    return Scoped(cell, target, change, before=before, base=before, base_target=then)
