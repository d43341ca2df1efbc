"""Which variant and eval of the base a cell is compared with, whatever they are called now."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from ci_evals.agents.registry import check_variant
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.eval import Eval
from ci_evals.model.plan import Selection
from ci_evals.model.variant import Variant
from ci_evals.suite.fingerprints import agent_digest, task_digest
from ci_evals.suite.project import Project
from ci_evals.suite.selection import select_cells


class Counterparts:
    def __init__(self, project: Project, base: Project) -> None:
        runnable = [each for each in base.variants.values() if _is_runnable(each)]
        self._base, self._partners = base, pair_variants(project.variants.values(), runnable)
        self._renamed = _renamed(
            [each for each in project.variants.values() if each.name not in self._partners],
            [
                each
                for each in runnable
                if each not in self._partners.values() and not each.archived
            ],
        )
        gone = [each for name, each in base.evals.items() if name not in project.evals]
        self._by_task = {task_digest(each): each for each in gone}
        self._by_prompt = {each.prompt: each for each in gone}

    def of(self, cell: Cell) -> Cell | None:
        """The cell at the base. Renaming it, or having git ignore it, is no way round the gate."""
        variant = self._partners.get(cell.variant.name) or self._renamed.get(cell.variant.name)
        eval = self._eval_of(cell.eval)
        if not (variant and eval) or variant.archived:
            return None
        return Cell(variant, eval) if select_cells([variant], [eval], Selection()) else None

    def kept_its_name(self, cell: Cell) -> bool:
        return cell.variant.name in self._partners and cell.eval.name in self._base.evals

    def _eval_of(self, eval: Eval) -> Eval | None:
        named = self._base.evals.get(eval.name) or self._base.borrowed.get(eval.name)
        return named or self._by_task.get(task_digest(eval)) or self._by_prompt.get(eval.prompt)


def _renamed(new: Sequence[Variant], gone: Sequence[Variant]) -> dict[str, Variant]:
    """Pairs new variants with those that are gone, the most alike first.

    Two that share neither their agent nor their model have nothing to do with each other.
    """

    def similarity(pair: tuple[Variant, Variant]) -> tuple[float, ...]:
        ours, theirs = pair
        return (
            agent_digest(ours) == agent_digest(theirs),
            ours.agent == theirs.agent,
            ours.files.keys() == theirs.files.keys(),
            ours.listed_model == theirs.listed_model,
            SequenceMatcher(None, ours.name, theirs.name).ratio(),
        )

    pairs = [
        (ours, theirs)
        for ours in new
        for theirs in gone
        if ours.agent == theirs.agent or (ours.model and ours.model == theirs.model)
    ]
    found: dict[str, Variant] = {}
    for ours, theirs in sorted(pairs, key=similarity, reverse=True):
        if ours.name not in found and theirs not in found.values():
            found[ours.name] = theirs
    return found


def _is_runnable(variant: Variant) -> bool:
    """Whether a variant of the base could run. If not, the change may be its repair."""
    try:
        check_variant(variant)
    except UsageError:
        return False
    return True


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
