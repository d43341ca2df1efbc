"""The outcome of a plan, from the stored trials: scores, verdicts, costs and the exit code."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ci_evals.analysis import gate
from ci_evals.analysis.cell_assessment import CellAssessment, Sides, assess_cell
from ci_evals.analysis.confirmation import Wanted
from ci_evals.analysis.gate import Verdict
from ci_evals.analysis.metrics import Comparison, Money, money
from ci_evals.analysis.scores import CellScore
from ci_evals.analysis.slots import Histories
from ci_evals.model.plan import Plan
from ci_evals.model.trial import Trial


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
    new: frozenset[str]
    """The ids of the attempts and grades that were made for this plan."""

    @property
    def regressions(self) -> list[str]:
        refused = ("regression", "dearer")
        return [name for name, verdict in self.verdicts.items() if verdict.kind in refused]

    @property
    def unfinished(self) -> list[CellAssessment]:
        return [cell for cell in self.cells if self.incomplete_sets(cell)]

    def incomplete_sets(self, cell: CellAssessment) -> list[CellScore]:
        """The sets of a cell that the plan needs and that still have unscored slots."""
        needed = [cell.head]
        if self.plan.gate and cell.planned.change == "compared" and cell.base:
            needed += [] if cell.broken_base else [cell.base]
        verdict = self.verdicts.get(cell.planned.variant)
        if verdict and cell.planned.eval in verdict.pending:
            wanted = (each for each in verdict.wanted if each.eval == cell.planned.eval)
            needed += [side for each in wanted for side in cell.looks[each.method][each.look]]
        return [each for each in needed if not each.complete]


def assess(plan: Plan, histories: Histories) -> Assessment:
    """Scores a plan's cells from the stored trials, and works out the verdicts and costs."""
    cells = [assess_cell(planned, histories) for planned in plan.cells]
    stored = {fingerprint: set(ids) for fingerprint, ids in plan.stored.items()}
    new = {
        charge.id
        for cell in cells
        for side in cell.scores
        if cell.planned.shard or side.target.attempt_fingerprint in stored
        for charge in side.charges
        if charge.id not in stored.get(side.target.attempt_fingerprint, ())
    }
    return assessment_of(plan, cells, new)


def assessment_of(plan: Plan, cells: Sequence[CellAssessment], new: Collection[str]) -> Assessment:
    """The assessment of cells that are already scored. `new` has the ids that the plan paid for."""
    verdicts = _verdicts(cells, plan.gate, plan.max_cost_increase)
    return Assessment(plan, tuple(cells), verdicts, *_costs(cells, new), frozenset(new))


def without_verdicts(assessment: Assessment) -> Assessment:
    """An assessment for one shard, which has no verdicts, since those take every shard.

    The money still covers all that the shard ran.
    """
    no_comparison = {"change": None, "base": None}
    cells = tuple(
        CellAssessment(e.planned.model_copy(update=no_comparison), e.head) for e in assessment.cells
    )
    own = {"cells": tuple(each.planned for each in cells), "base": None, "removed": ()}
    return replace(
        assessment, plan=assessment.plan.model_copy(update=own), cells=cells, verdicts={}
    )


def _verdicts(
    cells: Iterable[CellAssessment],
    confirming: bool,
    max_cost_increase: float | None,
    *,
    running: bool = False,
) -> dict[str, Verdict]:
    groups = defaultdict(list)
    for cell in cells:
        if cell.planned.change == "compared" or cell.supersedes:
            groups[cell.planned.variant].append(cell)
    return {
        variant: gate.decide(
            pairs,
            variants=len(groups),
            confirming=confirming,
            compared=len(group),
            max_cost_increase=max_cost_increase,
            running=running,
        )
        for variant, group in groups.items()
        if (pairs := [cell.pair for cell in group if cell.pair])
    }


def awaiting_confirmation(
    cells: Sequence[CellAssessment], max_cost_increase: float | None, *, running: bool
) -> Iterator[tuple[CellAssessment, Wanted, Sides]]:
    """The confirmation trials that the gate needs, judging by the cells that are complete."""
    ready = [
        cell
        if cell.head.complete and cell.base and cell.base.complete
        else replace(cell, base=None)
        for cell in cells
    ]
    by_key = {cell.planned.key: cell for cell in ready}
    for variant, verdict in _verdicts(ready, True, max_cost_increase, running=running).items():
        for wanted in verdict.wanted:
            cell = by_key[variant, wanted.eval]
            yield cell, wanted, cell.looks[wanted.method][wanted.look]


def _costs(cells: Iterable[CellAssessment], new: Collection[str]) -> tuple[Money, Money, Money]:
    """What was spent, what reusing stored trials saved, and what replay saved."""
    spent: dict[str, float | None] = {}
    saved: dict[str, float | None] = {}
    replayed: dict[str, float] = {}

    for charge in (each for cell in cells for side in cell.scores for each in side.charges):
        if charge.id in new:
            spent[charge.id] = charge.paid
            if charge.counted and charge.cost is not None and charge.paid is not None:
                replayed[charge.id] = charge.cost - charge.paid
        elif charge.counted:
            saved[charge.id] = charge.cost
    return money(spent.values()), money(saved.values()), money(replayed.values())


@dataclass(frozen=True)
class Summary:
    """The result of running a plan. `refused` and `incomplete` decide the exit code."""

    assessment: Assessment
    below_minimum: Mapping[str, float] = field(default_factory=dict)
    """The variants under `gate.min_pass_rate`, with their rates."""
    problems: Sequence[str] = ()
    """What was wrong with the bundles."""
    approval: str = ""
    """How to start a plan that is on hold."""
    report_url: str | None = None
    pages_url: str | None = None
    """Where the report of the default branch is published."""
    pull_number: int | None = None
    baselines: Sequence[Comparison] = ()
    """The comparison of each planned variant with its `baseline`."""
    moved: Sequence[str] = ()
    """The agent and dependency versions that changed since the sets that were superseded."""
    planned: bool = True
    """Whether a plan file said which trials were due."""
    replay_only: bool = False
    stopped: Sequence[Trial] = ()
    """In a run that may only replay, the trials that needed their model."""

    @property
    def unfinished(self) -> list[CellAssessment]:
        if self.assessment.plan.hold == "untrusted":
            return []
        return [cell for cell in self.assessment.unfinished if self.planned or cell.head.errors]

    @property
    def refused(self) -> bool:
        return bool(
            self.below_minimum or (self.assessment.plan.gate and self.assessment.regressions)
        )

    @property
    def incomplete(self) -> bool:
        return bool(
            self.unfinished or self.problems or self.assessment.plan.hold in ("budget", "label")
        )
