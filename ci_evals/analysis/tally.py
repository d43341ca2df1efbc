"""A standing, less the records of its scored trials, so that a whole suite's fit in memory."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from ci_evals.analysis.standing import Standing
from ci_evals.analysis.statistics import Count
from ci_evals.model.plan import Target
from ci_evals.model.trial import Trial, TrialSet

_LONGEST_FAILURE = 500


class Charge(NamedTuple):
    id: str
    cost: float | None
    time: datetime
    counted: bool
    """Whether it paid for a trial that is scored."""


@dataclass(frozen=True, slots=True)
class Tally:
    target: Target
    set: TrialSet
    count: Count
    missing: int
    errors: tuple[Trial, ...]
    failure: str
    """Why the first failed trial failed."""
    charges: tuple[Charge, ...]

    @property
    def complete(self) -> bool:
        return self.count.scored == self.target.runs


def tally(standing: Standing) -> Tally:
    scored, pricing = standing.scored, standing.target.pricing
    counted = {trial.attempt.id for trial in scored}
    charges = [
        Charge(a.id, a.cost(pricing), a.started_at, a.id in counted) for a in standing.attempts
    ]
    charges += [Charge(g.id, g.judge_cost_usd, g.graded_at, False) for g in standing.judgements]
    failures = (trial.reason for trial in scored if trial.status == "failed")
    return Tally(
        target=standing.target,
        set=standing.set,
        count=standing.count,
        missing=len(standing.missing),
        errors=tuple(standing.errors),
        failure=next(failures, "")[:_LONGEST_FAILURE],
        charges=tuple(charges),
    )
