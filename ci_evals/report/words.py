"""Formatting figures and verdicts, the same way in every view."""

from ci_evals.analysis.confirmation import FEWEST_RUNS
from ci_evals.analysis.gate import Verdict
from ci_evals.analysis.metrics import Money
from ci_evals.analysis.pairs import Move
from ci_evals.analysis.statistics import Interval

UNKNOWN = "–"


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


def describe_money(money: Money) -> str:
    if not money.unpriced:
        return dollars(money.known)
    return f"at least {dollars(money.known)}" if money.known else "an unknown amount"


def percent(rate: float | None) -> str:
    """A rate in whole percent. Only all or nothing rounds to 100% or 0%."""
    if rate is None:
        return UNKNOWN
    whole = int(rate * 100 + 0.5)
    return f"{whole if rate in (0, 1) else min(99, max(1, whole))}%"


def score_differs(rate: float | None, score: float | None) -> bool:
    """Whether a score differs from the pass rate once both are rounded."""
    return percent(rate) != percent(score)


def score_suffix(rate: float | None, score: float | None) -> str:
    return f", score {percent(score)}" if score_differs(rate, score) else ""


def percent_range(interval: Interval | None) -> str:
    return f"{percent(interval[0])[:-1]}–{percent(interval[1])}" if interval else UNKNOWN


def rate_with_interval(rate: float | None, interval: Interval | None) -> str:
    return f"{percent(rate)} ({percent_range(interval)})"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min"


def points(verdict: Verdict) -> str:
    """A verdict's difference in percentage points, with its interval."""
    text = f"{verdict.difference * 100:+.0f} points"
    if verdict.interval:
        low, high = (max(-100, min(100, each * 100)) for each in verdict.interval)
        text += f" ({low:+.0f} to {high:+.0f})"
    return text


def describe_verdict(verdict: Verdict) -> str:
    return {
        "regression": "regression",
        "dearer": "passing trials cost more than `max_cost_increase` allows",
        "drift": "both sides fell",
        "improvement": "improvement",
        "no_change": "no change detected",
        "too_few": f"too few trials to tell (runs = {FEWEST_RUNS} would do)",
        "unconfirmed": "a fall awaits confirmation",
    }[verdict.kind]


def describe_move(move: Move) -> str:
    """A change in steps, tokens or cost, as in "steps 4 → 9"."""
    if move.measure == "cost":
        return f"cost {dollars(move.base)} → {dollars(move.head)} ({move.ratio - 1:+.0%})"
    base, head = (
        f"{each:,.0f}" if each >= 100 else f"{round(each, 1):g}" for each in (move.base, move.head)
    )
    return f"{move.measure} {base} → {head}"


def first_lines(text: str, length: int = 300) -> str:
    """The first three lines of a text, joined and truncated to `length`."""
    line = " ".join(" ".join(text.strip().splitlines()[:3]).split())
    return line if len(line) <= length else line[: length - 1] + "…"


def cost_range(least: float | None, most: float | None) -> str:
    """An estimate, as a range if replay may make it less."""
    if least is None or dollars(least) == dollars(most):
        return dollars(most)
    return f"{dollars(least)} to {dollars(most) if most is not None else 'an unknown amount'}"
