"""Compact summaries of a cell's trials, so that those of a whole suite fit in memory."""

from dataclasses import dataclass
from typing import NamedTuple

from ci_evals.analysis.pairs import TrialEffort
from ci_evals.analysis.slots import CellTrials
from ci_evals.analysis.statistics import Count
from ci_evals.model.plan import Target
from ci_evals.model.trial import Replay, Trial, TrialSet

_LONGEST_FAILURE = 500


class Charge(NamedTuple):
    """What one attempt or one judgement cost."""

    id: str
    cost: float | None
    counted: bool
    """Whether it paid for a trial that is scored."""
    paid: float | None
    """The part of `cost` that was not replayed."""


class Outcome(NamedTuple):
    """One scored trial."""

    id: str
    slot: int
    passed: bool
    failure: str
    turns: int
    effort: TrialEffort
    conversation: str | None
    replay: Replay | None
    failed_commands: bool
    score: float
    optional_checks: tuple[tuple[str, bool], ...]


@dataclass(frozen=True, slots=True)
class CellScore:
    """One set of a cell: its outcomes, its errors and what it cost."""

    target: Target
    set: TrialSet
    count: Count
    missing: int
    errors: tuple[Trial, ...]
    charges: tuple[Charge, ...]
    outcomes: tuple[Outcome, ...]

    @property
    def complete(self) -> bool:
        return self.count.scored == self.target.runs


def score_of(trials: CellTrials) -> CellScore:
    scored, pricing = trials.scored, trials.target.pricing
    counted = {trial.attempt.id for trial in scored}
    charges = [
        Charge(a.id, a.cost(pricing), a.id in counted, a.spent(pricing)) for a in trials.attempts
    ]
    charges += [Charge(g.id, g.judge_cost_usd, False, g.judge_cost_usd) for g in trials.judgements]
    return CellScore(
        target=trials.target,
        set=trials.set,
        count=trials.count,
        missing=len(trials.missing),
        errors=tuple(trials.errors),
        charges=tuple(charges),
        outcomes=tuple(_outcome(each, trials.target) for each in scored),
    )


def _outcome(trial: Trial, target: Target) -> Outcome:
    attempt, passed = trial.attempt, trial.status == "passed"
    usage = attempt.usage
    tokens = usage.all_input + usage.output if usage else None
    return Outcome(
        id=attempt.id,
        slot=attempt.slot,
        passed=passed,
        failure="" if passed else trial.reason[:_LONGEST_FAILURE],
        turns=attempt.turns,
        effort=TrialEffort(attempt.turns, tokens, attempt.cost(target.pricing)),
        conversation=attempt.conversation,
        replay=attempt.replay,
        failed_commands=bool(trial.grade and trial.grade.failed_commands),
        score=trial.score or 0.0,
        optional_checks=trial.optional_checks,
    )
