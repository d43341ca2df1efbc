"""The verdict on one variant, from the tests in `confirmation`. docs/internals.md explains it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ci_evals.analysis import confirmation
from ci_evals.analysis.confirmation import FEWEST_RUNS, Sample, Wanted
from ci_evals.analysis.pairs import Move, Pair, significant_moves
from ci_evals.analysis.statistics import Count, Interval, mean, p_fell, t_interval

ALPHA = 0.05

Kind = Literal[
    "regression", "dearer", "unconfirmed", "improvement", "drift", "too_few", "no_change"
]


@dataclass(frozen=True)
class Verdict:
    """The gate's decision on one variant, with the figures behind it."""

    kind: Kind
    p: float
    """The suite test's p-value on the first trials: of a rise for an improvement, else a fall."""
    threshold: float
    difference: float
    interval: Interval | None
    moves: tuple[Move, ...] = ()
    """The significant changes in steps, tokens and cost."""
    confirmed: tuple[str, ...] = ()
    """The evals whose own fall is confirmed."""
    together: tuple[str, ...] = ()
    """The evals whose falls are confirmed as a group."""
    drifted: tuple[str, ...] = ()
    """The evals that fell on the base as well."""
    cleared: tuple[str, ...] = ()
    """The evals whose confirmation trials didn't confirm a fall."""
    pending: tuple[str, ...] = ()
    """The evals whose confirmation trials are needed before there can be a verdict."""
    wanted: tuple[Wanted, ...] = ()
    """The trials for `pending`, and those that might confirm a rise."""


def decide(
    pairs: Sequence[Pair],
    *,
    variants: int = 1,
    confirming: bool = True,
    compared: int = 0,
    max_cost_increase: float | None = None,
    running: bool = False,
) -> Verdict:
    """Decides whether a variant got better or worse.

    `variants` is how many share the 5% significance level. Without `confirming`, the suite test on
    the first trials decides. `Sample` explains `compared` and `running`.
    """
    threshold = ALPHA / variants / 2
    differences = [-each.fall for each in pairs]
    fell, rose = (confirmation.p_suite(pairs, rising=rising) for rising in (False, True))
    initial = Verdict(
        kind="too_few" if _has_too_few_trials(pairs, threshold) else "no_change",
        p=fell,
        threshold=threshold,
        difference=mean(differences) or 0.0,
        interval=t_interval(differences),
        moves=significant_moves([each.effort for each in pairs], threshold),
    )
    if confirming:
        sample = Sample(pairs, max(compared, len(pairs)), threshold, running)
        verdict = _after_confirmation(initial, sample, max_cost_increase)
        return replace(verdict, p=rose) if verdict.kind == "improvement" else verdict
    whole = [(each.base, each.head) for each in pairs]
    if (p := p_fell(whole)) <= threshold:
        return replace(initial, kind="regression", p=p)
    if (p := p_fell((head, base) for base, head in whole)) <= threshold:
        return replace(initial, kind="improvement", p=p)
    return initial


def _after_confirmation(
    initial: Verdict, sample: Sample, max_cost_increase: float | None
) -> Verdict:
    """The verdict that the confirmation trials give."""
    single = confirmation.regressed_evals(sample)
    broad = confirmation.suite_shift(sample, rising=False)
    dearer, cost = confirmation.cost_increase(sample, max_cost_increase)
    rises = confirmation.improved_evals(sample), confirmation.suite_shift(sample, rising=True)
    needed = (*single.wanted, *broad.wanted, *dearer.wanted)
    pending = tuple(dict.fromkeys(each.eval for each in needed))
    flagged = {*single.confirmed, *broad.confirmed, *pending}
    drifted = tuple(e for e in confirmation.drifted_evals(sample) if e not in flagged)
    tried = (each for each in sample.pairs if each.fresh.looks or each.recheck.looks)
    kinds: dict[Kind, object] = {
        "regression": single.confirmed or broad.confirmed,
        "dearer": dearer.confirmed,
        "unconfirmed": pending,
        "improvement": any(each.confirmed for each in rises),
        "drift": drifted,
    }
    others = (each for each in initial.moves if not cost or each.measure != cost.measure)
    return replace(
        initial,
        kind=next((kind for kind, found in kinds.items() if found), initial.kind),
        moves=(*others, *filter(None, [cost])),
        confirmed=single.confirmed,
        together=broad.confirmed,
        drifted=drifted,
        cleared=tuple(each.eval for each in tried if each.eval not in {*flagged, *drifted}),
        pending=pending,
        wanted=tuple(dict.fromkeys([*needed, *(one for each in rises for one in each.wanted)])),
    )


def _has_too_few_trials(pairs: Sequence[Pair], threshold: float) -> bool:
    """Whether an eval fell with too few runs to confirm, or even 0% would not be significant."""
    short = [each for each in pairs if each.runs < FEWEST_RUNS and each.sampled[1].scored]
    collapse = ((each.base, Count(0, each.head.scored)) for each in pairs)
    return bool(short) and (any(e.sampled_fall > 0 for e in short) or p_fell(collapse) > threshold)
