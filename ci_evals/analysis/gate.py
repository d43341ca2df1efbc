"""The verdict on one variant: a test over the suite, and fresh trials for its worst falls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ci_evals.analysis.statistics import Count, Interval, mean, p_fell, t_interval

ALPHA = 0.05
CONFIRMATION_TRIALS = 8
FEWEST_RUNS = 3
SUSPECT_FALL = 0.6
_FEWEST_CONFIRMED = 5

Kind = Literal["regression", "improvement", "no_change", "too_few", "unconfirmed"]


@dataclass(frozen=True)
class Pair:
    """One eval's passes at the base and with the change."""

    eval: str
    base: Count
    head: Count
    fresh: tuple[Count, Count] | None = None
    """The base's and the head's confirmation trials, once all are in."""

    @property
    def fall(self) -> float:
        return round(self.base.rate - self.head.rate, 9)

    @property
    def runs(self) -> int:
        return min(self.base.scored, self.head.scored)


@dataclass(frozen=True)
class Verdict:
    """The gate's decision on one variant, with the figures behind it."""

    kind: Kind
    p: float
    """Of the suite test, in the direction of `kind`, or else that of a fall."""
    threshold: float
    difference: float
    interval: Interval | None
    confirmed: tuple[str, ...] = ()
    cleared: tuple[str, ...] = ()
    """Suspects whose fresh trials didn't bear the fall out."""
    pending: tuple[str, ...] = ()


def suspects(pairs: Sequence[Pair], compared: int) -> list[Pair]:
    """The falls that earn fresh trials, out of `compared` evals, of which `pairs` may be some.

    Only the worst few do: when many evals fall, the suite test needs no help. Whatever is among
    the worst of the whole suite is among the worst of its shard, so no shard leaves one out.
    """
    falls = [each for each in pairs if each.runs >= FEWEST_RUNS and each.fall >= SUSPECT_FALL]
    falls.sort(key=lambda each: (-each.fall, each.eval))
    return falls[: max(_FEWEST_CONFIRMED, compared // 10)]


def decide(
    pairs: Sequence[Pair], *, variants: int = 1, confirming: bool = True, compared: int = 0
) -> Verdict:
    """Decides whether a variant got better or worse. docs/statistics.md has the method.

    `variants` is how many share the 5% of false alarms, and `compared` how many evals the variant
    has in the comparison.
    """
    threshold = ALPHA / variants / 2
    chosen = suspects(pairs, max(compared, len(pairs))) if confirming else []
    fresh = {each.eval: each.fresh for each in chosen if each.fresh}
    pending = tuple(each.eval for each in chosen if not each.fresh)
    confirmed = tuple(name for name in fresh if p_fell([fresh[name]]) <= threshold / len(chosen))
    # A suspect's first trials were picked for being bad, so its fresh ones stand in for them.
    fell = p_fell(
        fresh.get(each.eval, (each.base, each.head)) for each in pairs if each.eval not in pending
    )
    rose = p_fell((each.head, each.base) for each in pairs)
    kind: Kind = "no_change"
    if confirmed or fell <= threshold:
        kind = "regression"
    elif pending:
        kind = "unconfirmed"
    elif rose <= threshold:
        kind = "improvement"
    elif _too_few(pairs, threshold):
        kind = "too_few"
    differences = [-each.fall for each in pairs]
    return Verdict(
        kind=kind,
        p=rose if kind == "improvement" else fell,
        threshold=threshold,
        difference=mean(differences) or 0.0,
        interval=t_interval(differences),
        confirmed=confirmed,
        cleared=tuple(name for name in fresh if name not in confirmed),
        pending=pending,
    )


def _too_few(pairs: Sequence[Pair], threshold: float) -> bool:
    """Whether something fell that can't be confirmed, or not even a collapse could be seen."""
    thin = [each for each in pairs if each.runs < FEWEST_RUNS]
    collapse = ((each.base, Count(0, each.head.scored)) for each in pairs)
    return bool(thin) and (any(each.fall > 0 for each in thin) or p_fell(collapse) > threshold)
