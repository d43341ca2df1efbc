"""A variant's pass rate over time, for the report."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from ci_evals.analysis.slots import CellTrials
from ci_evals.analysis.statistics import Count, mean, suite_interval
from ci_evals.report.results_json import Json
from ci_evals.store.imported import ImportedRow

_ONE_SITTING = timedelta(minutes=30)


@dataclass(frozen=True)
class Measured:
    """When an eval came to have a rate."""

    time: datetime
    eval: str
    count: Count
    commit: str | None = None
    imported: bool = False


def measured(eval: str, versions: Iterable[CellTrials]) -> Iterator[Measured]:
    for version in versions:
        last = max(version.scored, key=lambda each: each.time)
        yield Measured(last.time, eval, version.count, last.attempt.commit)


def imported(rows: Mapping[str, ImportedRow]) -> Iterator[Measured]:
    for eval, row in rows.items():
        yield Measured(row.time, eval, Count(row.passed, row.runs), imported=True)


def history_of(past: Sequence[Measured]) -> list[Json]:
    """The mean rate of the evals that had results by then, at the end of each sitting."""
    ordered = sorted(past, key=lambda each: (each.time, each.eval))
    latest: dict[str, Measured] = {}
    sitting: set[str] = set()
    points = []
    for each, following in zip(ordered, [*ordered[1:], None], strict=False):
        latest[each.eval] = each
        sitting.add(each.eval)
        if (
            not following
            or following.time - each.time > _ONE_SITTING
            or following.eval in sitting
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
            sitting.clear()
    return points
