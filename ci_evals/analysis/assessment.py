"""A plan, held against the trials that are stored now."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ci_evals.analysis import gate
from ci_evals.analysis.gate import Pair, Verdict
from ci_evals.analysis.slots import CellScore, Histories, cell_trials, score_of
from ci_evals.config.settings import Gate
from ci_evals.model.digest import digest
from ci_evals.model.plan import Plan, PlannedCell
from ci_evals.model.trial import Trial, TrialSet


@dataclass(frozen=True)
class CellAssessment:
    """A planned cell with the scores that are stored for it, on each side of the change."""

    planned: PlannedCell
    head: CellScore
    base: CellScore | None = None
    fresh: tuple[CellScore, CellScore] | None = None
    """The base's and the head's confirmation trials."""

    @property
    def pair(self) -> Pair | None:
        if self.planned.change != "compared" or not (self.base and self.base.count.scored):
            return None
        if not self.head.count.scored:
            return None
        fresh = None
        if self.fresh and all(side.complete for side in self.fresh):
            fresh = self.fresh[0].count, self.fresh[1].count
        return Pair(self.planned.eval, self.base.count, self.head.count, fresh)

    @property
    def broken_base(self) -> Trial | None:
        """Why the base can't run where the change can. Waiting for it would block its repair."""
        if self.planned.change != "compared" or not self.base or not self.head.complete:
            return None
        broken = [each for each in self.base.errors if each.attempt.ending in self.planned.excused]
        return broken[0] if len(broken) == self.base.target.runs else None

    @property
    def scores(self) -> list[CellScore]:
        compared = [self.base] if self.base and self.planned.change == "compared" else []
        return [self.head, *compared, *(self.fresh or ())]


@dataclass(frozen=True)
class Money:
    """A sum of dollars, of which a part may be unknown."""

    known: float = 0.0
    unpriced: int = 0
    """Attempts whose cost is unknown, and so not in `known`."""


@dataclass(frozen=True)
class Assessment:
    """A plan with its cells' scores, the gate's verdict on each variant, and what it cost."""

    plan: Plan
    cells: tuple[CellAssessment, ...]
    verdicts: dict[str, Verdict]
    spent: Money
    saved: Money
    """What the stored trials that the plan reuses would cost to run again."""
    saved_by_replay: Money

    @property
    def regressions(self) -> list[str]:
        return [name for name, verdict in self.verdicts.items() if verdict.kind == "regression"]

    @property
    def unfinished(self) -> list[CellAssessment]:
        return [cell for cell in self.cells if self.lacking(cell)]

    def lacking(self, cell: CellAssessment) -> list[CellScore]:
        """Those of the cell's sets that the plan needs, and that are not all scored."""
        needed = [cell.head]
        if self.plan.gate and cell.planned.change == "compared" and cell.base:
            needed += [] if cell.broken_base else [cell.base]
        verdict = self.verdicts.get(cell.planned.variant)
        if verdict and cell.planned.eval in verdict.pending:
            needed += cell.fresh or ()
        return [each for each in needed if not each.complete]


def assess(plan: Plan, histories: Histories) -> Assessment:
    return assessment_of(plan, [assess_cell(planned, histories) for planned in plan.cells])


def assessment_of(plan: Plan, cells: Sequence[CellAssessment]) -> Assessment:
    groups = compared_by_variant(cells)
    verdicts = {
        variant: gate.decide(pairs, variants=len(groups), confirming=plan.gate, compared=len(group))
        for variant, group in groups.items()
        if (pairs := [cell.pair for cell in group if cell.pair])
    }
    return Assessment(plan, tuple(cells), verdicts, *_accounts(plan, cells))


def without_verdicts(assessment: Assessment) -> Assessment:
    """An assessment for one shard, which has no verdicts, since those take every shard.

    The money still covers all that the shard ran.
    """
    bare = {"change": None, "base": None}
    cells = tuple(
        CellAssessment(e.planned.model_copy(update=bare), e.head) for e in assessment.cells
    )
    own = {"cells": tuple(each.planned for each in cells), "base": None, "removed": ()}
    return replace(
        assessment, plan=assessment.plan.model_copy(update=own), cells=cells, verdicts={}
    )


def assess_cell(planned: PlannedCell, histories: Histories) -> CellAssessment:
    """Reads the scores of a planned cell, of its base, and of their confirmation trials."""
    own = histories(planned.target.attempt_fingerprint)
    head = score_of(cell_trials(own, planned.target, planned.set))
    if planned.base is None:
        return CellAssessment(planned, head)
    theirs = histories(planned.base.attempt_fingerprint)
    base = score_of(cell_trials(theirs, planned.base))
    if planned.change != "compared":
        return CellAssessment(planned, head, base)
    sides = [side.attempt_fingerprint for side in (planned.base, planned.target)]
    # Named after the comparison, so that repeating it finds them, and another one doesn't.
    name = f"confirm-{digest([sides, planned.set.id])[:12]}"
    more = {"runs": gate.CONFIRMATION_TRIALS}
    fresh = (
        score_of(
            cell_trials(theirs, planned.base.model_copy(update=more), TrialSet(id=f"{name}-base"))
        ),
        score_of(
            cell_trials(own, planned.target.model_copy(update=more), TrialSet(id=f"{name}-head"))
        ),
    )
    return CellAssessment(planned, head, base, fresh)


def compared_by_variant(cells: Iterable[CellAssessment]) -> dict[str, list[CellAssessment]]:
    groups = defaultdict(list)
    for cell in cells:
        if cell.planned.change == "compared":
            groups[cell.planned.variant].append(cell)
    return dict(groups)


def awaiting_confirmation(cells: Iterable[CellAssessment]) -> Iterator[CellAssessment]:
    """The suspects that lack fresh trials, among the cells whose own trials are all in."""
    for group in compared_by_variant(cells).values():
        ready = {
            cell.planned.eval: cell
            for cell in group
            if cell.head.complete and cell.base and cell.base.complete
        }
        pairs = [cell.pair for cell in ready.values() if cell.pair]
        yield from (ready[each.eval] for each in gate.suspects(pairs, len(group)) if not each.fresh)


def _accounts(plan: Plan, cells: Iterable[CellAssessment]) -> tuple[Money, Money, Money]:
    spent: dict[str, float | None] = {}
    saved: dict[str, float | None] = {}
    replayed: dict[str, float] = {}

    for charge in (each for cell in cells for side in cell.scores for each in side.charges):
        if plan.newest_known is None or charge.time > plan.newest_known:
            spent[charge.id] = charge.paid
            if charge.counted and charge.cost is not None and charge.paid is not None:
                replayed[charge.id] = charge.cost - charge.paid
        elif charge.counted:
            saved[charge.id] = charge.cost
    return money(spent.values()), money(saved.values()), money(replayed.values())


def money(costs: Iterable[float | None]) -> Money:
    listed = list(costs)
    return Money(sum(each or 0.0 for each in listed), listed.count(None))


def below_minimum(gate: Gate, plan: Plan, rates: Mapping[str, float]) -> dict[str, float]:
    """The planned variants whose pass rate is under `gate.min_pass_rate`.

    `rates` are over whole suites, since a change may touch only the hardest evals.
    """
    if gate.min_pass_rate is None or not gate.enabled or plan.hold:
        return {}
    planned, least = {cell.variant for cell in plan.cells}, gate.min_pass_rate - 1e-9
    return {name: rate for name, rate in rates.items() if name in planned and rate < least}
