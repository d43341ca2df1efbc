"""The steps, tokens and cost of passing trials, and whether a change moved them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple, get_args

from ci_evals.analysis.statistics import Count, p_fell

Measure = Literal["steps", "tokens", "cost"]

_SMALLEST_MOVE = 1.1
# Three trials a side can't give a smaller p, so a move as large as this is shown on that evidence.
_LARGE_MOVE, _P_OF_A_LARGE_MOVE = 2.0, 0.0501


class TrialEffort(NamedTuple):
    """The steps, tokens and cost of one passing trial. Each is None if it is unknown."""

    steps: float | None
    tokens: float | None
    cost: float | None
    twin: bool = False
    """Whether the other side has the same conversation, so that the test leaves it out."""


@dataclass(frozen=True)
class Effort:
    """The steps, tokens and cost of one eval's passing trials, on each side."""

    base: tuple[TrialEffort, ...] = ()
    head: tuple[TrialEffort, ...] = ()

    def values(self, measure: Measure, *, twins: bool = True) -> tuple[list[float], list[float]]:
        """Each side's values of a measure, or none at all unless both sides have some."""
        base, head = (
            [
                value
                for each in side
                if (value := getattr(each, measure)) is not None and (twins or not each.twin)
            ]
            for side in (self.base, self.head)
        )
        return (base, head) if base and head else ([], [])


@dataclass(frozen=True)
class Move:
    """A measure's mean on each side, over the evals that pass on both."""

    measure: Measure
    base: float
    head: float

    @property
    def ratio(self) -> float:
        return self.head / self.base


def move_of(efforts: Sequence[Effort], measure: Measure) -> Move | None:
    """The measure on each side, or None if it is unknown or the base's is zero."""
    known = [sides for each in efforts if (sides := each.values(measure))[0]]
    if not known:
        return None
    base, head = (fmean(fmean(sides[at]) for sides in known) for at in (0, 1))
    return Move(measure, base, head) if base else None


def p_shifted(efforts: Sequence[Effort], measure: Measure, *, rising: bool) -> float:
    """The one-sided p-value that a measure moved, from the trials above their eval's mean."""
    strata = []
    for base, head in (each.values(measure, twins=False) for each in efforts):
        if base:
            middle = fmean(base + head)
            before, after = (
                Count(sum(v > middle for v in side), len(side)) for side in (base, head)
            )
            strata.append((after, before) if rising else (before, after))
    return p_fell(strata)


def significant_moves(efforts: Sequence[Effort], threshold: float) -> tuple[Move, ...]:
    """The measures that changed by at least 10%, and by more than chance explains."""
    found, efforts = [], [each for each in efforts if each.base and each.head]
    for move in filter(None, (move_of(efforts, measure) for measure in get_args(Measure))):
        low, high = sorted((move.base, move.head))
        if high >= low * _SMALLEST_MOVE:
            needed = _P_OF_A_LARGE_MOVE if high >= low * _LARGE_MOVE else threshold
            if p_shifted(efforts, move.measure, rising=move.head > move.base) <= needed:
                found.append(move)
    return tuple(found)
