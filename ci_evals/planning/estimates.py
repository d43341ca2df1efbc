"""What one more trial of a cell is likely to cost, from the trials that are stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from ci_evals.analysis.statistics import mean
from ci_evals.gateway.prices import BilledUsage, list_cost
from ci_evals.model.cell import Cell
from ci_evals.model.trial import WHOSE_FAULT, Attempt, History, total
from ci_evals.model.usage import Usage
from ci_evals.model.variant import Variant
from ci_evals.store.store import Store
from ci_evals.suite.project import Project

_GUESSED_GRADING_SECONDS = 10.0
_GUESSED_SHARE_OF_TIMEOUT = 1 / 3
_GUESSED_JUDGE_USD = 0.01
_MOST_VERSIONS = 5
_NEWEST_TRIALS = 8
_MOST_SIBLINGS = 20


@dataclass(frozen=True)
class Estimate:
    """The likely cost and time of one more trial of a cell."""

    cost_usd: float | None
    seconds: float
    grading_seconds: float
    judge_usd: float
    measured: bool
    """Whether the cost comes from stored trials, and is not just the most that a trial may cost."""

    def cost(self, trials: int, regrades: int = 0) -> float | None:
        if trials and self.cost_usd is None:
            return None
        return trials * (self.cost_usd or 0) + (trials + regrades) * self.judge_usd


class Estimator:
    """Estimates a trial from the newest that are stored.

    Those are the cell's own, or else other variants' on its eval, or else its variant's on others.
    """

    def __init__(self, project: Project, store: Store) -> None:
        self._project, self._store = project, store.forgiving()
        self._peers: dict[str, list[History]] = {}
        self._siblings: dict[Variant, list[History]] = {}

    def per_trial(self, cell: Cell, fingerprint: str) -> Estimate:
        variant = cell.variant
        own = _recent_complete_attempts(self._store.histories(fingerprint)) or self._earlier(cell)
        similar = own or (self._other_variants(cell) if variant.model else [])
        if not similar and variant.model:
            own = similar = self._other_evals(variant)
        guess = cell.limits.timeout * _GUESSED_SHARE_OF_TIMEOUT if variant.model else 1.0
        seconds = mean(each.attempt.duration_s for each in similar)
        grading = mean(grade.duration_s for each in similar for grade in each.grades)
        judged = (grade for each in similar for grade in each.grades if grade.judge_spend)
        judge_usd = mean(e.judge_cost_usd for e in judged if e.judge_cost_usd is not None)
        judge_usd = _GUESSED_JUDGE_USD if judge_usd is None else judge_usd
        return Estimate(
            _cost(variant, own, similar) if variant.model else 0.0,
            guess if seconds is None else seconds,
            _GUESSED_GRADING_SECONDS if grading is None else grading,
            judge_usd if cell.judge else 0.0,
            measured=bool(similar),
        )

    def _earlier(self, cell: Cell) -> list[History]:
        """The trials of the cell's newest version that has any."""
        versions = map(self._store.histories, self._store.versions(cell)[:_MOST_VERSIONS])
        return next(filter(None, map(_recent_complete_attempts, versions)), [])

    def _other_evals(self, variant: Variant) -> list[History]:
        if variant not in self._siblings:
            found = (self._earlier(Cell(variant, each)) for each in self._project.evals.values())
            some = islice(filter(None, found), _MOST_SIBLINGS)
            self._siblings[variant] = [each for trials in some for each in trials]
        return self._siblings[variant]

    def _other_variants(self, cell: Cell) -> list[History]:
        if cell.eval.name not in self._peers:
            others = (Cell(each, cell.eval) for each in self._project.variants.values())
            found = (each for other in others for each in self._earlier(other))
            self._peers[cell.eval.name] = [each for each in found if each.attempt.spend]
        return self._peers[cell.eval.name]


def _recent_complete_attempts(histories: list[History]) -> list[History]:
    """The newest attempts that didn't end in an error, which would understate cost and time."""
    whole = [each for each in histories if WHOSE_FAULT[each.attempt.ending].status != "error"]
    newest = whole[-1].attempt.set if whole else None
    return [each for each in whole if each.attempt.set == newest][-_NEWEST_TRIALS:]


def _cost(variant: Variant, own: list[History], similar: list[History]) -> float | None:
    costs = (
        [each.attempt.cost(variant.pricing) for each in own]
        if own
        else [total(list(_repriced(each.attempt, variant))) for each in similar]
    )
    found, cap = mean(each for each in costs if each is not None), variant.limits.trial_usd
    return cap if found is None else found


def _repriced(attempt: Attempt, variant: Variant) -> Iterator[float | None]:
    assert variant.provider and variant.model
    for spend in attempt.spend or ():
        if variant.pricing:
            yield variant.pricing.cost(spend.usage)
            continue
        # As average requests: priced as one, a whole trial would land in a long-context tier.
        requests = max(1, spend.requests)
        one = Usage(**{name: count // requests for name, count in spend.usage})
        cost = list_cost(variant.provider, variant.model, BilledUsage(one))
        yield None if cost is None else cost * requests
