"""Two variants side by side, under the gate's statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ci_evals.analysis.gate import Verdict, decide
from ci_evals.analysis.metrics import CellResult, Metrics, metrics
from ci_evals.analysis.pairs import Pair
from ci_evals.analysis.slots import CellTrials
from ci_evals.analysis.statistics import Count


@dataclass(frozen=True)
class Comparison:
    """Two variants' results on the evals that both have."""

    names: tuple[str, str]
    verdict: Verdict
    """The verdict on the second variant, with the first as its base."""
    pairs: tuple[Pair, ...]
    metrics: tuple[Metrics, Metrics]
    unpaired: tuple[str, ...]
    """Evals for which only one of them has current results."""
    loaded: Count = field(default_factory=Count)
    """In how many of the second one's trials a skill was loaded, of those that called for one."""


def compare_results(
    names: tuple[str, str], first: Sequence[CellResult], second: Sequence[CellResult]
) -> Comparison | None:
    """Compares two variants, or returns None if no eval has current results for both."""
    a, b = ({c.eval: c.current for c in side if c.current.scored} for side in (first, second))
    shared = sorted(a.keys() & b.keys())
    # A baseline whose checks were all skipped has passed nothing.
    shared = [name for name in shared if not _all_checks_skipped(a[name])] or shared
    if not shared:
        return None
    pairs = tuple(Pair(name, a[name].count, b[name].count) for name in shared)
    figures = metrics([a[name] for name in shared]), metrics([b[name] for name in shared])
    unpaired = tuple(sorted(a.keys() ^ b.keys()))
    return Comparison(names, decide(pairs, confirming=False), pairs, figures, unpaired)


def _all_checks_skipped(cell: CellTrials) -> bool:
    checks = [e for trial in cell.scored if trial.grade for e in trial.grade.checks if e.required]
    return bool(checks) and all(each.skipped for each in checks)
