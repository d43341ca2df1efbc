"""A variant's pass rate over time, for the report."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from ci_evals.analysis.slots import CellTrials
from ci_evals.analysis.statistics import Count, mean, suite_interval
from ci_evals.report.results_json import Json
from ci_evals.store.records import ImportedRow

_LONGEST_GAP = timedelta(minutes=30)


@dataclass(frozen=True)
class Measurement:
    """An eval's passes at one point in time."""

    time: datetime
    eval: str
    count: Count
    commit: str | None = None
    imported: bool = False


def measured(eval: str, versions: Iterable[CellTrials]) -> Iterator[Measurement]:
    for version in versions:
        last = max(version.scored, key=lambda each: each.time)
        yield Measurement(last.time, eval, version.count, last.attempt.commit)


def imported(rows: Mapping[str, ImportedRow]) -> Iterator[Measurement]:
    for eval, row in rows.items():
        yield Measurement(row.time, eval, Count(row.passed, row.runs), imported=True)


def history_of(past: Sequence[Measurement]) -> list[Json]:
    """The chart's points: the mean rate of all evals so far, after each batch of results."""
    ordered = sorted(past, key=lambda each: (each.time, each.eval))
    latest: dict[str, Measurement] = {}
    batch: set[str] = set()
    points = []
    for each, following in zip(ordered, [*ordered[1:], None], strict=False):
        latest[each.eval] = each
        batch.add(each.eval)
        if (
            not following
            or following.time - each.time > _LONGEST_GAP
            or following.eval in batch
            or following.imported != each.imported
        ):
            counts = [one.count for one in latest.values()]
            points.append(
                {
                    "time": each.time.isoformat(),
                    "commit": each.commit,
                    "rate": mean(one.rate for one in counts),
                    "interval": suite_interval(counts),
                    "evals": len(counts),
                    "imported": sum(one.imported for one in latest.values()),
                }
            )
            batch.clear()
    return points
