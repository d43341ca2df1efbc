"""The first line of a summary: the verdict, what it doesn't cover, and the cost."""

from ci_evals.analysis.gate import Kind
from ci_evals.analysis.statistics import Count
from ci_evals.analysis.summary import Summary
from ci_evals.report.findings import broken_setups
from ci_evals.report.words import cost_range, describe_money, dollars, plural

_RED, _AMBER, _GREEN, _PAUSED = "❌", "⚠️", "✅", "⏸️"
_TITLES: dict[Kind, tuple[str, str]] = {
    "drift": (_AMBER, "Both sides fell: the provider or a dependency moved"),
    "improvement": (_GREEN, "Improvement"),
    "too_few": ("❔", "Too few trials to tell"),
    "no_change": (_GREEN, "No change detected"),
}


def headline(summary: Summary) -> tuple[str, str]:
    """The verdict's text, and the cost's."""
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
