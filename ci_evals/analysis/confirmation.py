"""The gate's statistical tests. The first trials pick suspects, and confirmation trials decide.

A shard sees only its own cells, and `merge` must find every trial that it needs. So an eval that a
test picks from a whole variant must also be picked in its own shard, or else not be needed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple

from ci_evals.analysis.pairs import (
    LOOKS,
    Counts,
    Measure,
    Method,
    Move,
    Pair,
    PairedCounts,
    move_of,
    p_shifted,
)
from ci_evals.analysis.statistics import p_fell

FEWEST_RUNS = 3
# Under replay few evals fork, so it is affordable to confirm smaller falls.
_SUSPECT_FALL, _SUSPECT_FALL_OF_FORKS = 0.6, 0.5
_MIN_SUSPECT_LIMIT = 5
_FIRST_LOOK_ALPHA_SHARE = 0.2
_FALL_FOR_SECOND_LOOK = 0.25


class Wanted(NamedTuple):
    """Confirmation trials that a test is waiting for."""

    eval: str
    method: Method
    look: int = 0

    @property
    def trials(self) -> int:
        return LOOKS[self.method][self.look]


@dataclass(frozen=True)
class Finding:
    """What one test has found so far."""

    confirmed: tuple[str, ...] = ()
    wanted: tuple[Wanted, ...] = ()


@dataclass(frozen=True)
class Sample:
    """The input of the tests: one variant's evals, and the significance level."""

    pairs: Sequence[Pair]
    compared: int
    """How many evals the variant has in the comparison, of which `pairs` may be only some."""
    threshold: float
    """The significance level of each test."""
    running: bool = False
    """Whether the caller can run trials now, and so should be told of all that could help."""

    @property
    def max_suspects(self) -> int:
        return max(_MIN_SUSPECT_LIMIT, self.compared // 10)

    def largest(self, size: Callable[[Pair], float], most: int) -> list[Pair]:
        """The `most` pairs whose `size` is greatest, and above zero."""
        some = (each for each in self.pairs if size(each) > 0)
        return sorted(some, key=lambda each: (-size(each), each.eval))[:most]


def regressed_evals(sample: Sample) -> Finding:
    """Finds single evals that fell: a long way in their sampled trials, or at all in twins."""

    def suspect_fall(pair: Pair) -> float:
        least = _SUSPECT_FALL if pair.forks == PairedCounts() else _SUSPECT_FALL_OF_FORKS
        return pair.sampled_fall if pair.runs >= FEWEST_RUNS and pair.sampled_fall >= least else 0

    fresh = sample.largest(suspect_fall, sample.max_suspects)
    twins = sample.largest(lambda each: each.twins.fell - each.twins.rose, sample.max_suspects)
    suspects: list[tuple[Pair, Method]] = [(each, "fresh") for each in fresh]
    suspects += [(each, "recheck") for each in twins]
    return _test_each(sample, suspects, rising=False)


def improved_evals(sample: Sample) -> Finding:
    """Finds single evals whose twins rose, as when a broken build is repaired."""
    if sum(each.twins.rose - each.twins.fell for each in sample.pairs) <= 0:
        return Finding()
    risen = sample.largest(lambda each: each.twins.rose - each.twins.fell, sample.max_suspects)
    return _test_each(sample, [(each, "recheck") for each in risen], rising=True)


def _test_each(sample: Sample, suspects: Sequence[tuple[Pair, Method]], *, rising: bool) -> Finding:
    """Runs Fisher's test on each suspect, and again with more trials if that is inconclusive."""
    # The first look's level can't depend on the number of suspects, which a shard doesn't know.
    first_alpha = sample.threshold * _FIRST_LOOK_ALPHA_SHARE / (len(LOOKS) * sample.max_suspects)
    second_alpha = sample.threshold / max(1, len(suspects)) - first_alpha
    confirmed, wanted = [], []
    for pair, method in suspects:
        looks = [_swap_if(rising, each) for each in pair.confirmation(method).looks]
        if not looks:
            wanted.append(Wanted(pair.eval, method))
        elif p_fell(looks[:1]) <= first_alpha:
            confirmed.append(pair.eval)
        elif looks[0][0].rate - looks[0][1].rate < _FALL_FOR_SECOND_LOOK:
            continue
        elif len(looks) == 1:
            wanted.append(Wanted(pair.eval, method, 1))
        elif p_fell(looks[1:]) <= second_alpha:
            confirmed.append(pair.eval)
    return Finding(tuple(dict.fromkeys(confirmed)), tuple(wanted))


def p_suite(pairs: Sequence[Pair], *, rising: bool) -> float:
    """The p-value of the whole suite's fall, or rise, in the first trials apart from twins."""
    return p_fell(_swap_if(rising, each) for pair in pairs for each in pair.strata)


def suite_shift(sample: Sample, *, rising: bool) -> Finding:
    """Finds many evals that fell or rose together, by one test of all their fresh trials."""
    alpha = 2 * sample.threshold
    if sample.running:
        # If the whole variant is significant, at least one shard is so at this looser level.
        normal, share = NormalDist(), len(sample.pairs) / sample.compared
        alpha = normal.cdf(normal.inv_cdf(alpha) * math.sqrt(share))
    if p_suite(sample.pairs, rising=rising) > alpha + 1e-9:
        return Finding()
    done, wanted = _with_fresh_trials(
        sample, lambda each: -each.sampled_fall if rising else each.sampled_fall
    )
    looks = {each.eval: _swap_if(rising, each.fresh.looks[0]) for each in done}
    if wanted or p_fell(looks.values()) > sample.threshold:
        return Finding(wanted=wanted)
    return Finding(tuple(name for name, (was, now) in looks.items() if was.passed > now.passed))


def cost_increase(sample: Sample, max_increase: float | None) -> tuple[Finding, Move | None]:
    """Tests whether the cost of passing trials rose by more than `max_increase`."""
    if max_increase is None:
        return Finding(), None
    efforts = {each.eval: each.effort for each in sample.pairs}
    # For a model with no price, its tokens stand in for its cost.
    first = move_of([*efforts.values()], "cost") or move_of([*efforts.values()], "tokens")
    if first is None or first.ratio <= 1 + max_increase:
        return Finding(), None
    measure: Measure = first.measure

    def rise(pair: Pair) -> float:
        base, head = pair.effort.values(measure)
        return fmean(head) - fmean(base) if base else 0.0

    done, wanted = _with_fresh_trials(sample, rise)
    fresh = {each.eval: each.fresh.effort for each in done}
    move = move_of([*(efforts | fresh).values()], measure)
    if wanted or not move or move.ratio <= 1 + max_increase:
        return Finding(wanted=wanted), None
    if p_shifted([*fresh.values()], measure, rising=True) > sample.threshold:
        return Finding(), None
    return Finding(tuple(fresh)), move


def _with_fresh_trials(
    sample: Sample, size: Callable[[Pair], float]
) -> tuple[list[Pair], tuple[Wanted, ...]]:
    """The evals that moved and have their fresh trials, and the trials that are still needed.

    The test is valid on whichever evals have them, so `merge` takes those that the shards picked.
    """
    moved = sample.largest(size, len(sample.pairs))
    chosen = [each for each in moved if each.fresh.begun]
    if sample.running or not chosen:
        chosen += [each for each in moved[: 3 * sample.max_suspects] if not each.fresh.begun]
    wanted = tuple(Wanted(each.eval, "fresh") for each in chosen if not each.fresh.looks)
    return [each for each in chosen if each.fresh.looks], wanted


def drifted_evals(sample: Sample) -> tuple[str, ...]:
    """The evals whose base does worse now than when it was stored."""
    tried = [each for each in sample.pairs if each.fresh.looks and each.sampled_fall > 0]
    # These evals were picked for a lucky base, so correct for all that could have been picked.
    alpha = sample.threshold / max(1, sum(each.sampled[0].scored > 0 for each in sample.pairs))
    found = [each for each in tried if p_fell([(each.base, each.fresh.looks[-1][0])]) <= alpha]
    if tried and _base_fell_as_far(sample, tried):
        found = [each for each in tried if each.fresh.looks[-1][0].rate < each.base.rate]
    for pair in (each for each in sample.pairs if each.recheck.looks):
        if pair.twins.fell > 1 and not (pair.twins.passed or pair.recheck.looks[-1][0].passed):
            found.append(pair)
    return tuple(dict.fromkeys(each.eval for each in found))


def _base_fell_as_far(sample: Sample, tried: Sequence[Pair]) -> bool:
    """Whether the suite fell, and the fresh trials of the base fell about as far as the head's."""
    stored = fmean(each.base.rate for each in tried)
    base, head = (fmean(each.fresh.looks[-1][at].rate for each in tried) for at in (0, 1))
    of_bases = p_fell((each.base, each.fresh.looks[-1][0]) for each in tried)
    fell = max(p_suite(sample.pairs, rising=False), of_bases) <= sample.threshold
    return fell and base - head <= (stored - base) / 4


def _swap_if(rising: bool, counts: Counts) -> Counts:
    """Swaps base and head, so that a test for falls finds rises too."""
    return (counts[1], counts[0]) if rising else counts
