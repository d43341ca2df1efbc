"""What a summary says about each variant."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from ci_evals.analysis.gate import Verdict
from ci_evals.analysis.scores import CellScore
from ci_evals.analysis.statistics import Count, mean, suite_interval
from ci_evals.analysis.summary import Summary
from ci_evals.model.cell import Tier
from ci_evals.model.plan import Plan
from ci_evals.report.findings import eval_lines
from ci_evals.report.words import (
    move_words,
    percent,
    points,
    span,
    verdict_words,
)


@dataclass(frozen=True)
class VariantLine:
    """One variant's row in a summary."""

    name: str
    tier: str
    evals: int
    base: str
    head: str
    verdict: str


def variant_lines(summary: Summary) -> list[VariantLine]:
    """A row for each variant and kind of test, with regressions first."""
    groups = defaultdict(list)
    for cell in summary.assessment.cells:
        groups[cell.planned.tier, cell.planned.variant].append(cell)
    unfinished = {cell.planned.variant for cell in summary.unfinished}
    lines = []
    for (tier, name), cells in groups.items():
        verdict = (
            summary.assessment.verdicts.get(name) if any(cell.pair for cell in cells) else None
        )
        # Where there is a comparison, both rates are of the same evals.
        shown = [cell for cell in cells if cell.pair] or cells
        base = [cell.base for cell in shown if cell.base and cell.pair]
        said = _said(verdict, name in unfinished, summary.assessment.plan)
        lines.append(
            VariantLine(name, tier, len(shown), _rate(base), _rate([c.head for c in shown]), said)
        )
    bad = set(summary.assessment.regressions)
    tiers = get_args(Tier)
    return sorted(lines, key=lambda each: (each.name not in bad, tiers.index(each.tier)))


def _said(verdict: Verdict | None, unfinished: bool, plan: Plan) -> str:
    if unfinished and not (verdict and verdict.kind in ("regression", "dearer", "unconfirmed")):
        return "incomplete"
    if verdict is None:
        return "not compared" if plan.base else ""
    # With no confirmation trials, nothing shows that a change is to blame.
    unconfirmed = {} if plan.gate else {"regression": "fell", "improvement": "rose"}
    said = unconfirmed.get(verdict.kind, verdict_words(verdict))
    said += f", {points(verdict)}" if verdict.difference else ""
    return "; ".join([said, *map(move_words, verdict.moves)])


def _rate(scores: Sequence[CellScore]) -> str:
    counts = [each.count for each in scores if each.count.scored]
    if not counts:
        return "–"
    rate = percent(mean(each.rate for each in counts))
    return f"{rate} ({sum(counts, Count())}; {span(suite_interval(counts))})"


def reproduction(summary: Summary) -> list[str]:
    """The commands that bring this result to a developer's machine. None of them pays anything."""
    commands = [f"ci-evals pull {summary.pull_number}"] if summary.pull_number else []
    worst = next((each.trial for each in eval_lines(summary, "finding") if each.trial), None)
    return [*commands, f"ci-evals show --trial {worst}" if worst else "ci-evals show --trials"]
