"""agent-results.json: a superset of what the Next.js and Nuxt boards read."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ci_evals.analysis.metrics import CellResult
from ci_evals.analysis.statistics import Count, mean, suite_interval
from ci_evals.model.variant import Variant

EXPORT_FILE = "agent-results.json"
_NEVER = datetime(1970, 1, 1, tzinfo=UTC)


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


@dataclass(frozen=True)
class Column:
    """One variant's rows in the export."""

    variant: Variant
    harness: str
    rows: Sequence[Row]

    @property
    def time(self) -> datetime | None:
        return max((row.time for row in self.rows if row.time), default=None)


def export_text(columns: Sequence[Column]) -> str:
    """The text of agent-results.json. A variant and its baseline make one entry."""
    shown = {
        each.variant.name: each
        for each in sorted(columns, key=lambda each: each.variant.name)
        if each.time or not (each.variant.optional or each.variant.archived)
    }
    newest = max((each.time for each in shown.values() if each.time), default=_NEVER)
    entries: dict[str, tuple[Column, Column | None]] = {
        n: (each, None) for n, each in shown.items()
    }
    for name, column in shown.items():
        base = baseline_of(column.variant, {n: each.variant for n, each in shown.items()})
        if base and column.time:
            # The boards expect a pair under its base's name, which only one pair can have.
            free = entries.get(base.name) == (shown[base.name], None) and not base.baseline
            del entries[name]
            entries[base.name if free else name] = column, shown[base.name]
    ordered = sorted(entries.items())
    document = {
        "metadata": {
            "exportedAt": _timestamp(newest),
            "experiments": [_experiment(name, *pair, newest) for name, pair in ordered],
        },
        "results": {name: _rows(*pair, newest) for name, pair in ordered},
    }
    return json.dumps(_with_whole_numbers(document), indent=2, ensure_ascii=False) + "\n"


def baseline_of(variant: Variant, variants: Mapping[str, Variant]) -> Variant | None:
    """The baseline's variant with the same model, or its only one."""
    theirs = [each for each in variants.values() if each.experiment == variant.baseline]
    same = [each for each in theirs if each.listed_model == variant.listed_model]
    return same[0] if same else theirs[0] if len(theirs) == 1 else None


def _model_name(variant: Variant) -> str:
    if variant.label or not variant.model:
        return variant.label or variant.name
    return f"{variant.model} ({variant.effort})" if variant.effort else variant.model


def _experiment(name: str, column: Column, base: Column | None, newest: datetime) -> Json:
    """One entry of `metadata.experiments`."""
    named = base if base and base.variant.name == name else column
    rows = [row for row in column.rows if row.available]
    both = _mean_effort([*column.rows, *(base.rows if base else ())])
    times = [each.time for each in (column, base) if each and each.time]
    entry: Json = {
        "name": name,
        "timestamp": _timestamp(max(times, default=newest)),
        "modelName": _model_name(named.variant),
        "agentHarness": named.harness,
        "tier": named.variant.tier or (2 if named.variant.archived else 1),
    }
    if base:
        entry["docsImpact"] = _docs_impact(base.rows, column.rows)
    entry["effort"] = {
        "base": _mean_effort((base or column).rows),
        "agentsMd": _mean_effort(column.rows if base else ()),
    }
    entry |= {key: both[key] for key in ("avgInputTokens", "avgDuration", "avgCostUsd")}
    if entry["avgDuration"] is None:
        del entry["avgDuration"]
    return entry | {
        "passAt1": mean(row.first_passed for row in rows) or 0,
        "avgPassRate": mean(row.count.rate for row in rows) or 0,
        "passRateInterval": list(suite_interval([row.count for row in rows])) if rows else None,
        "variant": column.variant.name,
        "baseline": base.variant.name if base else None,
    }


def _docs_impact(base: Sequence[Row], docs: Sequence[Row]) -> Json:
    """The `docsImpact` entry: how a variant's passes differ from its baseline's."""
    before, after = ({row.eval: row for row in rows} for rows in (base, docs))
    names = sorted(before.keys() | after.keys(), key=_javascript_order)
    passed = [{name for name, row in side.items() if row.count.passed} for side in (before, after)]
    low, high = (len(each) / len(names) * 100 for each in passed)
    shared = [n for n in names if all(n in side and side[n].available for side in (before, after))]
    return {
        "baseSuccessRate": _round(low),
        "docsSuccessRate": _round(high),
        "delta": _round(high - low),
        "newlyPassed": [name for name in shared if name in passed[1] and name not in passed[0]],
        "newlyFailed": [name for name in shared if name in passed[0] and name not in passed[1]],
    }


def _rows(column: Column, base: Column | None, newest: datetime) -> list[Json]:
    """One entry of `results`: a line for each eval, with the baseline's result beside it."""
    before = {row.eval: row for row in base.rows} if base else {}
    fallback, lines = column.time or newest, []
    for row in sorted(column.rows, key=lambda each: _javascript_order(each.eval)):
        line: Json = {"evalPath": row.eval, **dict.fromkeys(row.marks, True)}
        if not row.available:
            line["notAvailable"] = True
        if row.effort["avgCostUsd"] is not None:
            line["costUsd"] = row.effort["avgCostUsd"]
        line["result"] = _result(row, fallback)
        other = before.get(row.eval) or Row(row.eval)
        if base:
            marks = dict.fromkeys(other.marks, True)
            line["baseResult"] = _result(other, fallback) | marks if other.available else None
        first, second = (other, row) if base else (row, other)
        lines.append(line | {"effort": {"base": first.effort, "agentsMd": second.effort}})
    return lines


def _javascript_order(name: str) -> bytes:
    """A sort key for JavaScript's order of strings, which is by UTF-16 code units."""
    return name.encode("utf-16-be", errors="replace")


def _round(value: float) -> int:
    """JavaScript's Math.round, where Python's would take 62.5 to 62."""
    return math.floor(value + 0.5)


def _with_whole_numbers(value: object) -> object:
    """JSON data with 1.0 turned into 1, as JavaScript writes it."""
    if isinstance(value, dict):
        return {key: _with_whole_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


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


def _mean_effort(rows: Sequence[Row]) -> Json:
    """The mean tokens, time and cost of some rows. Each eval has the same weight."""
    averages = {
        name: mean(row.effort[name] for row in rows if row.effort[name] is not None)
        for name in _AVERAGES
    }
    sums = {name: sum(row.effort[name] for row in rows) for name in ("measuredRuns", "totalRuns")}
    return averages | sums


def _result(row: Row, fallback: datetime) -> Json:
    return {
        "success": row.count.passed > 0,
        "duration": (row.effort["avgDuration"] or 0) * 1000,
        "evalPath": row.eval,
        "timestamp": _timestamp(row.time or fallback),
        "passRate": row.count.rate if row.available else 0,
        "passedRuns": row.count.passed,
        "totalRuns": row.count.scored,
        "firstRunSuccess": row.first_passed,
    }


def _timestamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def why_not_overwrite(columns: Sequence[Column], board: bytes | None) -> str | None:
    """An error message if the new export would wipe results that the old one shows, else None.

    That is a sign that the results are somewhere else: ignored by git, or never imported.
    """
    try:
        shown = json.loads(board or b"")["results"]
        filled = {n for n, rows in shown.items() if any(not r.get("notAvailable") for r in rows)}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None
    lost = [each.variant.name for each in columns if each.variant.archived and not each.time]
    lost = sorted(filled & set(lost) if any(each.time for each in columns) else filled)
    if not lost:
        return None
    return (
        f"{EXPORT_FILE} shows results of {', '.join(lost[:5])}, and the store has none. Run "
        "`ci-evals import`, and check that git doesn't ignore results/. To empty the board "
        "anyway, run `ci-evals export --force`."
    )


def read_export(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
