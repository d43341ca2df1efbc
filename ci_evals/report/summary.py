"""What a summary says overall: its headline, and a line for each variant."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from ci_evals.analysis.assessment import Summary
from ci_evals.analysis.gate import Kind, Verdict
from ci_evals.analysis.scores import CellScore
from ci_evals.analysis.statistics import Count, mean, suite_interval, tally
from ci_evals.model.cell import Tier
from ci_evals.model.plan import Plan
from ci_evals.report.findings import broken_setups, eval_lines
from ci_evals.report.words import (
    cost_range,
    describe_money,
    describe_move,
    describe_verdict,
    dollars,
    percent,
    percent_range,
    plural,
    points,
    score_suffix,
)

_RED, _AMBER, _GREEN, _PAUSED = "❌", "⚠️", "✅", "⏸️"
_TITLES: dict[Kind, tuple[str, str]] = {
    "drift": (_AMBER, "Both sides fell: the provider or a dependency moved"),
    "improvement": (_GREEN, "Improvement"),
    "too_few": ("❔", "Too few trials to tell"),
    "no_change": (_GREEN, "No change detected"),
}


def headline(summary: Summary) -> tuple[str, str]:
    """The first line of a summary: the verdict with what it doesn't cover, and the cost."""
    assessment, plan = summary.assessment, summary.assessment.plan
    estimate = f"estimated {cost_range(plan.least_cost_usd, plan.estimated_cost_usd)}"
    if plan.hold == "untrusted":
        return f"{_PAUSED} The evals run after merge", estimate
    if plan.hold == "label":
        return f"{_PAUSED} Not started: waiting for a label", estimate
    if plan.hold == "budget":
        limit = f"`run_usd` is {dollars(plan.budget_usd)}"
        return f"{_PAUSED} Not started: over the budget", f"{estimate}, {limit}"
    (mark, title), warnings = _title(summary), _warnings(summary)
    if warnings and mark in (_GREEN, ""):
        mark = _AMBER
    money = (
        f"spent {describe_money(assessment.spent)} · reuse saved {describe_money(assessment.saved)}"
    )
    return " · ".join([f"{mark} {title}".strip(), *warnings, *_uncovered_counts(summary)]), money


def fell_since_last_set(summary: Summary) -> bool:
    """Whether a forced run did worse than the sets that it supersedes."""
    return bool(summary.assessment.regressions and not summary.assessment.plan.base)


def _title(summary: Summary) -> tuple[str, str]:
    """The verdict's emoji and its words."""
    assessment, plan = summary.assessment, summary.assessment.plan
    kinds = {verdict.kind for verdict in assessment.verdicts.values()}
    if "regression" in kinds and plan.gate:
        return _RED, "Regression"
    if "dearer" in kinds:
        return _RED, "Passing trials cost more than `max_cost_increase` allows"
    if summary.below_minimum:
        return _RED, "Below the minimum pass rate"
    if fell_since_last_set(summary):
        return _AMBER, "Fell since the last set of trials"
    if "regression" in kinds:
        return _AMBER, "A fall that is not confirmed (the gate is off)"
    if summary.incomplete:
        return _AMBER, "Incomplete" + (": the setup is broken" if broken_setups(summary) else "")
    if "improvement" in kinds and not plan.gate:
        since = "that is not confirmed (the gate is off)" if plan.base else "since the last set"
        return _GREEN, f"A rise {since}"
    if plan.base and (kind := next((each for each in _TITLES if each in kinds), None)):
        return _TITLES[kind]
    if not assessment.cells:
        chosen = "selected " if plan.left_out else ""
        return (_GREEN, f"No {chosen}eval is affected") if plan.base else ("", "No results")
    count = sum((cell.head.count for cell in assessment.cells), Count())
    passed = f"{count.passed:,} of {plural(count.scored, 'trial')} passed"
    return "", passed + (", nothing to compare" if plan.base else "")


def _warnings(summary: Summary) -> list[str]:
    """Bad news that the verdict doesn't cover."""
    assessment, found = summary.assessment, []
    if falls := [cell.untested_fall for cell in assessment.cells if cell.untested_fall]:
        was, now = (sum((each[at] for each in falls), Count()) for at in (0, 1))
        found.append(f"{plural(len(falls), 'edited cell')} fell from {was} to {now}")
    moves = [m for each in assessment.verdicts.values() for m in each.moves if m.ratio > 1]
    if moves and not any(each.kind == "dearer" for each in assessment.verdicts.values()):
        worst = max(moves, key=lambda each: (each.measure == "cost", each.ratio))
        found.append(f"a pass takes {worst.ratio:.1f}× the {worst.measure}")
    return found


def _uncovered_counts(summary: Summary) -> list[str]:
    assessment, plan = summary.assessment, summary.assessment.plan
    apart = [cell for cell in assessment.cells if not cell.pair] if assessment.verdicts else []
    counts = {
        "not compared": len(apart) if plan.base else 0,
        "removed": len(plan.removed),
        "left out by selectors": plan.left_out,
    }
    return [f"{plural(count, 'cell')} {what}" for what, count in counts.items() if count]


@dataclass(frozen=True)
class VariantLine:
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
