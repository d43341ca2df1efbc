"""The gate's tests. First trials only pick the evals, and confirmation trials alone decide.

A shard sees only its own cells, and `merge` must find every trial that it needs. So whatever a test
picks from a whole variant, it also picks from any part of it, or else it makes do without.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple

from ci_evals.analysis.effort import Measure, Move, move_of, p_moved
from ci_evals.analysis.pairs import LOOKS, Counts, Matched, Method, Pair
from ci_evals.analysis.statistics import p_fell

FEWEST_RUNS = 3
# Few evals fork, which leaves room to suspect smaller falls than when every trial is drawn anew.
_SUSPECT_FALL, _SUSPECT_FALL_OF_FORKS = 0.6, 0.5
_FEWEST_SUSPECTS = 5
_SHARE_OF_THE_FIRST_LOOK = 0.2
_PROMISING_FALL = 0.25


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
    """The pairs of one variant that the tests are given."""

    pairs: Sequence[Pair]
    compared: int
    """How many evals the variant has in the comparison, of which `pairs` may be only some."""
    threshold: float
    """The chance of a false alarm that each test may take."""
    running: bool = False
    """Whether the caller can run trials now, and so should get all that would be of use."""

    @property
    def most_suspects(self) -> int:
        return max(_FEWEST_SUSPECTS, self.compared // 10)

    def worst(self, size: Callable[[Pair], float], most: int) -> list[Pair]:
        """The `most` pairs whose `size` is greatest, and above zero."""
        some = (each for each in self.pairs if size(each) > 0)
        return sorted(some, key=lambda each: (-size(each), each.eval))[:most]


def broken_evals(sample: Sample) -> Finding:
    """Finds single evals that fell: far in their drawn trials, or at all in their twins."""

    def far(pair: Pair) -> float:
        least = _SUSPECT_FALL if pair.forks == Matched() else _SUSPECT_FALL_OF_FORKS
        return pair.drawn_fall if pair.runs >= FEWEST_RUNS and pair.drawn_fall >= least else 0

    most = sample.most_suspects
    suspects: list[tuple[Pair, Method]] = [(each, "fresh") for each in sample.worst(far, most)]
    suspects += [(e, "recheck") for e in sample.worst(lambda e: e.twins.fell - e.twins.rose, most)]
    return _one_by_one(sample, suspects, up=False)


def mended_evals(sample: Sample) -> Finding:
    """Finds single evals whose twins rose, as when a broken build is repaired."""
    if sum(each.twins.rose - each.twins.fell for each in sample.pairs) <= 0:
        return Finding()
    risen = sample.worst(lambda each: each.twins.rose - each.twins.fell, sample.most_suspects)
    return _one_by_one(sample, [(each, "recheck") for each in risen], up=True)


def _one_by_one(sample: Sample, suspects: Sequence[tuple[Pair, Method]], *, up: bool) -> Finding:
    """Fisher's test of each suspect, with a second look at those that the first leaves open."""
    # The first look's bar can't depend on how many suspects there are, which a shard doesn't know.
    first_bar = sample.threshold * _SHARE_OF_THE_FIRST_LOOK / (len(LOOKS) * sample.most_suspects)
    last_bar = sample.threshold / max(1, len(suspects)) - first_bar
    confirmed, wanted = [], []
    for pair, method in suspects:
        looks = [_facing(each, up) for each in pair.confirmation(method).looks]
        if not looks:
            wanted.append(Wanted(pair.eval, method))
        elif p_fell(looks[:1]) <= first_bar:
            confirmed.append(pair.eval)
        elif looks[0][0].rate - looks[0][1].rate < _PROMISING_FALL:
            continue
        elif len(looks) == 1:
            wanted.append(Wanted(pair.eval, method, 1))
        elif p_fell(looks[1:]) <= last_bar:
            confirmed.append(pair.eval)
    return Finding(tuple(dict.fromkeys(confirmed)), tuple(wanted))


def p_suite(pairs: Sequence[Pair], *, up: bool) -> float:
    """The suite test on the first trials, less the twins."""
    return p_fell(_facing(each, up) for pair in pairs for each in pair.strata)


def broad_move(sample: Sample, *, up: bool) -> Finding:
    """Finds a move of many evals at once, by one test of the fresh trials of those that moved."""
    bar = 2 * sample.threshold
    if sample.running:
        # If the whole variant is over the bar, then at least one of its parts is over this one.
        normal, share = NormalDist(), len(sample.pairs) / sample.compared
        bar = normal.cdf(normal.inv_cdf(bar) * math.sqrt(share))
    if p_suite(sample.pairs, up=up) > bar + 1e-9:
        return Finding()
    done, wanted = _together(sample, lambda each: -each.drawn_fall if up else each.drawn_fall)
    looks = {each.eval: _facing(each.fresh.looks[0], up) for each in done}
    if wanted or p_fell(looks.values()) > sample.threshold:
        return Finding(wanted=wanted)
    return Finding(tuple(name for name, (was, now) in looks.items() if was.passed > now.passed))


def dearer_passes(sample: Sample, most_increase: float | None) -> tuple[Finding, Move | None]:
    """Finds that passing trials cost more than the limit allows, and how much they cost."""
    if most_increase is None:
        return Finding(), None
    efforts = {each.eval: each.effort for each in sample.pairs}
    # For a model with no price, its tokens stand in for its cost.
    first = move_of([*efforts.values()], "cost") or move_of([*efforts.values()], "tokens")
    if first is None or first.ratio <= 1 + most_increase:
        return Finding(), None
    measure: Measure = first.measure

    def rise(pair: Pair) -> float:
        base, head = pair.effort.values(measure)
        return fmean(head) - fmean(base) if base else 0.0

    done, wanted = _together(sample, rise)
    fresh = {each.eval: each.fresh.effort for each in done}
    move = move_of([*(efforts | fresh).values()], measure)
    if wanted or not move or move.ratio <= 1 + most_increase:
        return Finding(wanted=wanted), None
    if p_moved([*fresh.values()], measure, up=True) > sample.threshold:
        return Finding(), None
    return Finding(tuple(fresh)), move


def _together(
    sample: Sample, size: Callable[[Pair], float]
) -> tuple[list[Pair], tuple[Wanted, ...]]:
    """The pairs that have their fresh trials for a test of the suite, and the trials still wanted.

    The test is sound on whichever evals have them, so `merge` takes those that the shards picked.
    """
    moved = sample.worst(size, len(sample.pairs))
    chosen = [each for each in moved if each.fresh.begun]
    if sample.running or not chosen:
        chosen += [each for each in moved[: 3 * sample.most_suspects] if not each.fresh.begun]
    wanted = tuple(Wanted(each.eval, "fresh") for each in chosen if not each.fresh.looks)
    return [each for each in chosen if each.fresh.looks], wanted


def drifted_evals(sample: Sample) -> tuple[str, ...]:
    """The evals whose base does worse now than when it was stored."""
    tried = [each for each in sample.pairs if each.fresh.looks and each.drawn_fall > 0]
    # These evals were picked for a lucky base, so the bar allows for all that could have been.
    bar = sample.threshold / max(1, sum(each.drawn[0].scored > 0 for each in sample.pairs))
    found = [each for each in tried if p_fell([(each.base, each.fresh.looks[-1][0])]) <= bar]
    if tried and _fell_alike(sample, tried):
        found = [each for each in tried if each.fresh.looks[-1][0].rate < each.base.rate]
    for pair in (each for each in sample.pairs if each.recheck.looks):
        if pair.twins.fell > 1 and not (pair.twins.passed or pair.recheck.looks[-1][0].passed):
            found.append(pair)
    return tuple(dict.fromkeys(each.eval for each in found))


def _fell_alike(sample: Sample, tried: Sequence[Pair]) -> bool:
    """Whether the suite fell, and the fresh trials of the base fell about as far as the head's."""
    stored = fmean(each.base.rate for each in tried)
    base, head = (fmean(each.fresh.looks[-1][at].rate for each in tried) for at in (0, 1))
    of_bases = p_fell((each.base, each.fresh.looks[-1][0]) for each in tried)
    fell = max(p_suite(sample.pairs, up=False), of_bases) <= sample.threshold
    return fell and base - head <= (stored - base) / 4


def _facing(counts: Counts, up: bool) -> Counts:
    """The two sides in the order in which the move that is looked for is a fall."""
    return (counts[1], counts[0]) if up else counts
