"""One eval's results on both sides of a change, as the gate sees them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ci_evals.analysis.effort import Effort
from ci_evals.analysis.statistics import Count

Counts = tuple[Count, Count]
"""The base's passes, and the head's."""

Method = Literal["fresh", "recheck"]
"""How a difference is confirmed: by new trials, or by replaying those that didn't fork."""

LOOKS: dict[Method, tuple[int, int]] = {"fresh": (8, 16), "recheck": (2, 8)}
"""How many confirmation trials each side has at the first look, and at the second."""


@dataclass(frozen=True)
class PairedCounts:
    """Counts of the slots where the head replayed the base's trial, by the two outcomes."""

    passed: int = 0
    failed: int = 0
    fell: int = 0
    rose: int = 0

    @property
    def counts(self) -> Counts:
        slots = self.passed + self.failed + self.fell + self.rose
        return Count(self.passed + self.fell, slots), Count(self.passed + self.rose, slots)


@dataclass(frozen=True)
class Confirmation:
    """One eval's confirmation trials by one method."""

    looks: tuple[Counts, ...] = ()
    """The passes at each look whose trials are all in. The second includes the first."""
    begun: bool = False
    effort: Effort = field(default_factory=Effort)
    """The steps, tokens and cost of the first look's trials."""


@dataclass(frozen=True)
class Pair:
    """One eval's passes at the base and with the change."""

    eval: str
    base: Count
    head: Count
    twins: PairedCounts = PairedCounts()
    """The slots that never forked, so that a difference is not the model's randomness."""
    forks: PairedCounts = PairedCounts()
    effort: Effort = field(default_factory=Effort)
    fresh: Confirmation = Confirmation()
    recheck: Confirmation = Confirmation()

    @cached_property
    def fall(self) -> float:
        """How far the pass rate fell. It is negative for a rise."""
        return round(self.base.rate - self.head.rate, 9)

    @property
    def runs(self) -> int:
        return min(self.base.scored, self.head.scored)

    @cached_property
    def sampled(self) -> Counts:
        """The passes on each side without the twins, so of the trials that chance can affect."""
        base, head = self.twins.counts
        return self.base - base, self.head - head

    @cached_property
    def sampled_fall(self) -> float:
        """The part of `fall` that is not the twins'."""
        base, head = self.sampled
        return round(base.passed / self.base.scored - head.passed / self.head.scored, 9)

    @cached_property
    def strata(self) -> list[Counts]:
        """The strata of the suite test. Each forked trial makes one with its base trial."""
        (base, head), forked = self.sampled, self.forks.counts
        won, lost = Count(1, 1), Count(0, 1)
        differing = [(won, lost)] * self.forks.fell + [(lost, won)] * self.forks.rose
        unpaired = base - forked[0], head - forked[1]
        return [unpaired, *differing] if unpaired[1].scored else differing

    def confirmation(self, method: Method) -> Confirmation:
        return self.fresh if method == "fresh" else self.recheck
