"""A plan in the making: its cells, and the work that they add up to."""

from dataclasses import dataclass, field
from datetime import datetime

from ci_evals.model.cell import Cell
from ci_evals.model.plan import PlannedCell
from ci_evals.model.trial import History
from ci_evals.model.variant import Variant
from ci_evals.planning.estimates import Estimator
from ci_evals.planning.shards import Work
from ci_evals.store.store import Store

Key = tuple[str, str]


@dataclass
class Draft:
    store: Store
    estimator: Estimator
    cells: dict[Key, PlannedCell] = field(default_factory=dict)
    base_cells: dict[Key, PlannedCell] = field(default_factory=dict)
    works: dict[Key, Work] = field(default_factory=dict)
    paying: dict[Variant, None] = field(default_factory=dict)
    newest: datetime | None = None

    def histories(self, fingerprint: str) -> list[History]:
        found = self.store.histories(fingerprint)
        self.saw(last_spending(found))
        return found

    def saw(self, time: datetime | None) -> None:
        if time and (self.newest is None or time > self.newest):
            self.newest = time

    def work_of(self, cell: Cell) -> Work:
        return self.works.setdefault(cell.key, Work([cell]))

    def add(self, named: Cell, cell: Cell, trials: int, cost: float | None, seconds: float) -> None:
        work = self.work_of(named)
        work.costs.append(cost)
        work.seconds += seconds
        work.worst_seconds += trials * cell.limits.timeout
        if trials and cell.variant.model:
            work.paid_trials += trials
            self.paying[cell.variant] = None
        if cell.judge:
            self.paying[cell.judge] = None

    def note(self, named: Cell, cell: Cell, planned: PlannedCell, twin: Cell | None) -> bool:
        """Adds what `planned` needs to the work of `named`, and says whether there is any."""
        if planned.action != "reuse":
            cost, seconds = planned.estimated_cost_usd, planned.estimated_seconds
            self.add(named, cell, planned.trials, cost, seconds)
        if twin:
            self.join(twin, named)
        return planned.action != "reuse" or twin is not None

    def join(self, one: Cell, other: Cell) -> None:
        kept, gone = self.work_of(one), self.work_of(other)
        if kept is not gone:
            kept.absorb(gone)
            self.works |= dict.fromkeys((cell.key for cell in gone.cells), kept)


def last_spending(histories: list[History]) -> datetime | None:
    """When money was last spent on them."""
    times = [each.attempt.started_at for each in histories]
    times += [grade.graded_at for each in histories for grade in each.grades if grade.judge_spend]
    return max(times, default=None)
