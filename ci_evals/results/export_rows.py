"""One eval's line in agent-results.json."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ci_evals.analysis.metrics import CellResult
from ci_evals.analysis.statistics import Count, mean

Json = dict[str, Any]

_AVERAGES = (
    *("avgInputTokens", "avgOutputTokens", "avgCacheReadTokens", "avgCacheWriteTokens"),
    *("avgDuration", "avgCostUsd"),
)


def _no_effort() -> Json:
    return {**dict.fromkeys(_AVERAGES), "measuredRuns": 0, "totalRuns": 0}


@dataclass(frozen=True, slots=True)
class Row:
    """One cell's figures for the export."""

    eval: str
    count: Count = field(default_factory=Count)
    first_passed: bool = False
    time: datetime | None = None
    effort: Json = field(default_factory=_no_effort)
    marks: tuple[str, ...] = ()
    """Keys that are true or absent, such as `stale`."""

    @property
    def available(self) -> bool:
        return bool(self.count.scored)


def row_of(result: CellResult) -> Row:
    """A cell's row, from its current trials, or else its outdated or imported results."""
    shown = result.shown
    trials = shown.scored
    if old := result.imported:
        effort = _no_effort() | {"avgDuration": old.duration_s, "totalRuns": old.runs}
        count = Count(old.passed, old.runs)
        return Row(result.eval, count, old.first_passed, old.time, effort, ("imported",))
    if not trials:
        return Row(result.eval)
    attempts = [trial.attempt for trial in trials]
    usages = [each.usage for each in attempts if each.spend and each.usage]
    costs = (each.cost(shown.target.pricing) for each in attempts)
    averages = (
        mean(each.all_input for each in usages),
        mean(each.output for each in usages),
        mean(each.cache_read for each in usages),
        mean(each.cache_write for each in usages),
        mean(each.duration_s for each in attempts),
        mean(each for each in costs if each is not None),
    )
    effort = dict(zip(_AVERAGES, averages, strict=True))
    return Row(
        eval=result.eval,
        count=shown.count,
        first_passed=trials[0].status == "passed",
        time=max(trial.time for trial in trials),
        effort=effort | {"measuredRuns": len(usages), "totalRuns": len(trials)},
        marks=("stale",) if result.outdated else (),
    )


def effort_over(rows: Sequence[Row]) -> Json:
    """The mean effort of some rows. Each eval weighs the same, however many trials it had."""
    averages = {
        name: mean(row.effort[name] for row in rows if row.effort[name] is not None)
        for name in _AVERAGES
    }
    sums = {name: sum(row.effort[name] for row in rows) for name in ("measuredRuns", "totalRuns")}
    return averages | sums


def result_of(row: Row, fallback: datetime) -> Json:
    return {
        "success": row.count.passed > 0,
        "duration": (row.effort["avgDuration"] or 0) * 1000,
        "evalPath": row.eval,
        "timestamp": timestamp(row.time or fallback),
        "passRate": row.count.rate if row.available else 0,
        "passedRuns": row.count.passed,
        "totalRuns": row.count.scored,
        "firstRunSuccess": row.first_passed,
    }


def timestamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
