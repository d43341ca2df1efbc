"""Reading the results/ folder of an @vercel/agent-eval project."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from ci_evals.store.imported import ImportedRow

_BATCH = re.compile(r"(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d(?:\.\d+)?Z)")

Rows = dict[str, ImportedRow]
"""A variant's results, by eval."""


def read_results(results: Path) -> tuple[dict[tuple[str, str], Rows], list[Path]]:
    """The newest results by experiment and model, and the summaries that can't be read."""
    found, unreadable = defaultdict[tuple[str, str], Rows](dict), []
    for experiment, model, eval, time, path in sorted(_summaries(results), key=lambda e: e[3]):
        try:
            if row := _row(path, time):
                found[experiment, model][eval] = row
        except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            unreadable.append(path / "summary.json")
    return found, unreadable


def optional_json(path: Path) -> Any:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _summaries(results: Path) -> Iterator[tuple[str, str, str, datetime, Path]]:
    """Finds each results/<experiment>[/<model>]/<batch>/<eval>/summary.json."""
    for at, subfolders, files in os.walk(results):
        parts = Path(at).relative_to(results).parts
        batches = [(n, found) for n, part in enumerate(parts) if (found := _BATCH.fullmatch(part))]
        if "summary.json" in files and batches and 0 < batches[0][0] < len(parts) - 1:
            subfolders.clear()
            n, batch = batches[0]
            with suppress(ValueError):
                time = datetime.fromisoformat(":".join(batch.groups()))
                yield parts[0], "/".join(parts[1:n]), "/".join(parts[n + 1 :]), time, Path(at)


def _row(folder: Path, time: datetime) -> ImportedRow | None:
    summary = json.loads((folder / "summary.json").read_bytes())
    fault = optional_json(folder / "classification.json").get("failureType") == "infra"
    if summary.get("valid") is False or summary.get("smoke") or fault or not summary["totalRuns"]:
        return None
    passed, runs = summary["passedRuns"], summary["totalRuns"]
    if passed > runs:
        raise ValueError("more passes than runs")
    first = optional_json(folder / "run-1/result.json").get("status")
    first_passed = first == "passed" if first else passed == runs == 1
    seconds = summary["meanDuration"]
    return ImportedRow(
        passed=passed, runs=runs, first_passed=first_passed, duration_s=seconds, time=time
    )
