"""What a summary says about each variant."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from ci_evals.analysis.gate import Verdict
from ci_evals.analysis.scores import CellScore
from ci_evals.analysis.statistics import Count, mean, suite_interval, tally
from ci_evals.analysis.summary import Summary
from ci_evals.model.cell import Tier
from ci_evals.model.plan import Plan
from ci_evals.report.findings import eval_lines
from ci_evals.report.words import (
    describe_move,
    describe_verdict,
    percent,
    percent_range,
    points,
    score_suffix,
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
        text = _verdict_text(verdict, name in unfinished, summary.assessment.plan)
        lines.append(
            VariantLine(name, tier, len(shown), _rate(base), _rate([c.head for c in shown]), text)
        )
    bad = set(summary.assessment.regressions)
    tiers = get_args(Tier)
    return sorted(lines, key=lambda each: (each.name not in bad, tiers.index(each.tier)))


def _verdict_text(verdict: Verdict | None, unfinished: bool, plan: Plan) -> str:
    if unfinished and not (verdict and verdict.kind in ("regression", "dearer", "unconfirmed")):
        return "incomplete"
    if verdict is None:
        return "not compared" if plan.base else ""
    # With no confirmation trials, nothing shows that a change is to blame.
    unconfirmed = {} if plan.gate else {"regression": "fell", "improvement": "rose"}
    text = unconfirmed.get(verdict.kind, describe_verdict(verdict))
    text += f", {points(verdict)}" if verdict.difference else ""
    return "; ".join([text, *map(describe_move, verdict.moves)])


def _rate(scores: Sequence[CellScore]) -> str:
    counts = [each.count for each in scores if each.count.scored]
    if not counts:
        return "–"
    rate = mean(each.rate for each in counts)
    score = mean(mean(one.score for one in e.outcomes) or 0 for e in scores if e.outcomes)
    figures = f"{sum(counts, Count())}; {percent_range(suite_interval(counts))}"
    return f"{percent(rate)} ({figures}){score_suffix(rate, score)}"


def optional_lines(summary: Summary) -> list[tuple[str, str, str]]:
    """Each variant with a check of `required = false`, and how often that passed."""
    cells = summary.assessment.cells
    lines = []
    for variant in dict.fromkeys(each.planned.variant for each in cells):
        own = [each for each in cells if each.planned.variant == variant]
        base, head = (
            tally(found for e in side if e for one in e.outcomes for found in one.optional_checks)
            for side in ([each.base for each in own if each.pair], [each.head for each in own])
        )
        for name, count in head.items():
            lines.append((variant, name, f"{base[name]} → {count}" if name in base else str(count)))
    return lines


def commands_to_inspect(summary: Summary) -> list[str]:
    """The commands that bring this result to a developer's machine. None of them pays anything."""
    commands = [f"ci-evals pull {summary.pull_number}"] if summary.pull_number else []
    worst = next((each.trial for each in eval_lines(summary, "finding") if each.trial), None)
    return [*commands, f"ci-evals show --trial {worst}" if worst else "ci-evals show --trials"]
