"""What a merge has to say, worst news first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import join
from typing import get_args

from ci_evals.analysis.assessment import CellAssessment
from ci_evals.analysis.gate import Verdict
from ci_evals.analysis.slots import CellScore
from ci_evals.analysis.statistics import Count, mean, suite_interval
from ci_evals.analysis.summary import Summary
from ci_evals.model.cell import Tier
from ci_evals.model.trial import Fork
from ci_evals.report.replay import first_fork
from ci_evals.report.words import (
    cost_range,
    dollars,
    percent,
    plural,
    points,
    span,
    sum_of,
    verdict_words,
)

_TITLES = {
    "regression": "❌ Regression",
    "improvement": "✅ Improvement",
    "too_few": "❔ Too few trials to tell",
    "no_change": "✅ No change detected",
}


@dataclass(frozen=True)
class VariantLine:
    """One variant's row in a summary."""

    name: str
    tier: str
    evals: int
    base: str
    head: str
    verdict: str


@dataclass(frozen=True)
class EvalLine:
    """One cell's row in a summary."""

    variant: str
    eval: str
    base: str
    head: str
    status: str
    files: tuple[str, ...]
    reason: str
    fork: Fork | None = None


def headline(summary: Summary) -> tuple[str, str]:
    """The verdict, and the money."""
    assessment, plan = summary.assessment, summary.assessment.plan
    estimate = f"estimated {cost_range(plan.least_cost_usd, plan.estimated_cost_usd)}"
    if plan.hold == "untrusted":
        return "⏸️ The evals run after merge", estimate
    if plan.hold == "budget":
        return (
            "⏸️ Not started: over the budget",
            f"{estimate}, `run_usd` is {dollars(plan.budget_usd)}",
        )
    return _title(
        summary
    ), f"spent {sum_of(assessment.spent)} · reuse saved {sum_of(assessment.saved)}"


def _title(summary: Summary) -> str:
    assessment = summary.assessment
    kinds = {verdict.kind for verdict in assessment.verdicts.values()}
    if "regression" in kinds:
        return _TITLES["regression"] + ("" if assessment.plan.gate else " (the gate is off)")
    if summary.below_minimum:
        return "❌ Below the minimum pass rate"
    if summary.incomplete:
        return "⚠️ Incomplete"
    if kind := next((each for each in _TITLES if each in kinds), None):
        return _TITLES[kind]
    if not assessment.cells:
        return "✅ No eval is affected" if assessment.plan.base else "No results"
    count = sum((cell.head.count for cell in assessment.cells), Count())
    return f"{count.passed:,} of {plural(count.scored, 'trial')} passed" + (
        ", nothing to compare" if assessment.plan.base else ""
    )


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
        said = _said(verdict, name in unfinished, bool(summary.assessment.plan.base))
        lines.append(
            VariantLine(name, tier, len(shown), _rate(base), _rate([c.head for c in shown]), said)
        )
    bad = set(summary.assessment.regressions)
    tiers = get_args(Tier)
    return sorted(lines, key=lambda each: (each.name not in bad, tiers.index(each.tier)))


def _said(verdict: Verdict | None, unfinished: bool, has_base: bool) -> str:
    if unfinished and not (verdict and verdict.kind in ("regression", "unconfirmed")):
        return "incomplete"
    if verdict is None:
        return "not compared" if has_base else ""
    return (
        f"{verdict_words(verdict)}, {points(verdict)}"
        if verdict.difference
        else verdict_words(verdict)
    )


def _rate(scores: Sequence[CellScore]) -> str:
    counts = [each.count for each in scores if each.count.scored]
    if not counts:
        return "–"
    rate = percent(mean(each.rate for each in counts))
    return f"{rate} ({sum(counts, Count())}; {span(suite_interval(counts))})"


def worse_lines(summary: Summary) -> list[EvalLine]:
    """A row for each compared cell whose rate fell, with the surest falls first."""
    ranked = []
    for cell in summary.assessment.cells:
        pair, verdict = cell.pair, summary.assessment.verdicts.get(cell.planned.variant)
        if not (pair and verdict and pair.fall > 0):
            continue
        fresh = f" in fresh trials: {pair.fresh[0]} → {pair.fresh[1]}" if pair.fresh else ""
        if pair.eval in verdict.confirmed:
            rank, status = 0, f"confirmed{fresh}"
        elif pair.eval in verdict.pending:
            rank, status = 1, "awaits confirmation"
        elif pair.eval in verdict.cleared:
            rank, status = 3, f"not confirmed{fresh}"
        else:
            rank, status = (
                2,
                "part of the suite's fall" if verdict.kind == "regression" else "may be noise",
            )
        ranked.append(((rank, -pair.fall), _line(cell, status)))
    return [line for _, line in sorted(ranked, key=lambda each: each[0])]


def unfinished_lines(summary: Summary) -> list[EvalLine]:
    lines = []
    for cell in summary.unfinished:
        lacking = summary.assessment.lacking(cell)
        errors = [trial.reason for each in lacking for trial in each.errors]
        count = sum(each.target.runs - each.count.scored for each in lacking)
        shard = cell.planned.shard
        absent = f"They are missing from the shard {shard}." if shard else "They have not been run."
        status = f"{plural(count, 'trial')} without a score"
        lines.append(_line(cell, status, errors[0] if errors else absent))
    return lines


def other_lines(summary: Summary, *, compared: bool) -> list[EvalLine]:
    """The compared cells that didn't get worse, or the cells that the gate leaves alone."""
    cells = [
        cell
        for cell in summary.assessment.cells
        if bool(cell.pair) == compared and not (cell.pair and cell.pair.fall > 0)
    ]
    cells.sort(key=lambda cell: cell.head.count.rate if cell.head.count.scored else 2)
    return [_line(cell, _why_listed(cell)) for cell in cells]


def _why_listed(cell: CellAssessment) -> str:
    planned = cell.planned
    if broken := cell.broken_base:
        return f"the base can't run: {broken.reason}"
    notes = {
        "compared": "" if cell.pair else "no results to compare",
        "runs": "runs changed",
        None: "",
    }
    forced = "forced: supersedes earlier trials" if planned.set.supersedes else ""
    return "; ".join(filter(None, [notes.get(planned.change, planned.change), forced]))


def _line(cell: CellAssessment, status: str, reason: str | None = None) -> EvalLine:
    base, head = (
        str(each.count) if each and each.count.scored else "–" for each in (cell.base, cell.head)
    )
    planned = cell.planned
    reason = cell.head.failure if reason is None else reason
    return EvalLine(
        planned.variant,
        planned.eval,
        base,
        head,
        status,
        planned.changed_files,
        reason,
        first_fork(cell),
    )


def reproduction(summary: Summary) -> str:
    plan, command = summary.assessment.plan, ["ci-evals", "run"]
    command += ["--base", plan.base[:12]] if plan.base else []
    if worst := worse_lines(summary)[:1]:
        command += ["--experiment", worst[0].variant, "--eval", worst[0].eval]
    return join(command)
