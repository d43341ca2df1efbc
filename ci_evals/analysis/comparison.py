"""Two variants side by side, under the gate's statistics."""

from collections.abc import Sequence
from dataclasses import dataclass

from ci_evals.analysis.gate import Verdict, decide
from ci_evals.analysis.metrics import CellResult, Metrics, metrics
from ci_evals.analysis.pairs import Pair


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


def compare_results(
    names: tuple[str, str], first: Sequence[CellResult], second: Sequence[CellResult]
) -> Comparison | None:
    a, b = ({c.eval: c.current for c in side if c.current.scored} for side in (first, second))
    shared = sorted(a.keys() & b.keys())
    if not shared:
        return None
    pairs = tuple(Pair(name, a[name].count, b[name].count) for name in shared)
    figures = metrics([a[name] for name in shared]), metrics([b[name] for name in shared])
    unpaired = tuple(sorted(a.keys() ^ b.keys()))
    return Comparison(names, decide(pairs, confirming=False), pairs, figures, unpaired)
