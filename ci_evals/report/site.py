"""The static report. Its data are scripts, since a page that is opened from disk can't fetch."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from importlib.resources import files
from pathlib import Path

from ci_evals.analysis.metrics import CellResult, metrics, past_versions
from ci_evals.analysis.slots import CellTrials
from ci_evals.analysis.statistics import mean
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.digest import digest
from ci_evals.model.variant import Variant
from ci_evals.report.detail import trial_detail
from ci_evals.report.results_json import Json, metrics_json
from ci_evals.results.cells import all_histories, harness_of, results_by_variant
from ci_evals.results.export import model_name
from ci_evals.sandbox.cache import remove_tree
from ci_evals.store.store import Store
from ci_evals.suite.project import Project
from ci_evals.suite.selection import check_selection
from ci_evals.suite.withheld import REPORT_MARK

_CELLS = "cells"
_ONE_SITTING = timedelta(minutes=30)
_MOST_POINTS = 200

Past = list[tuple[datetime, str, float]]
"""When an eval came to have a rate."""


def write_site(project: Project, store: Store, folder: Path) -> Path:
    """Writes the report to `folder`, and returns the page to open."""
    check_selection(project.variants.values(), project.evals.values(), project.selection)
    _clear(folder)
    variants = [
        _variant(project, store, variant, results, folder / _CELLS)
        for variant, results in results_by_variant(project, store)
        if any(cell.shown.trials for cell in results)
    ]
    _script(
        folder / REPORT_MARK, "window.RESULTS = ", {"name": project.root.name, "variants": variants}
    )
    for asset in (files("ci_evals.report") / "static").iterdir():
        (folder / asset.name).write_bytes(asset.read_bytes())
    return (folder / "index.html").resolve()


def _clear(folder: Path) -> None:
    if folder.is_dir() and any(folder.glob("[!.]*")) and not (folder / REPORT_MARK).exists():
        raise UsageError(f"{folder} holds files that aren't a report. Choose another --output.")
    remove_tree(folder / _CELLS)
    (folder / _CELLS).mkdir(parents=True)
    (folder / REPORT_MARK).touch()


def _variant(
    project: Project, store: Store, variant: Variant, results: Sequence[CellResult], folder: Path
) -> Json:
    """One variant's data for the overview. Each cell's details go to a file in `folder`."""
    cells: Json = {}
    past: Past = []
    for cell in (each for each in results if each.shown.trials):
        shown, target = cell.shown, cell.current.target
        histories = all_histories(Cell(variant, project.evals[cell.eval]), target, store)
        versions = past_versions(histories, target)
        past += [(_time(each), cell.eval, each.count.rate) for each in versions]
        name = digest([variant.name, cell.eval])[:16]
        details = {
            "metrics": metrics_json(metrics([shown])),
            "trials": [trial_detail(store, each, target.pricing) for each in shown.trials],
            "history": [[_time(each).isoformat(), str(each.count)] for each in versions],
        }
        _script(folder / f"{name}.js", f'window.CELLS["{name}"] = ', details)
        count = shown.count
        cells[cell.eval] = [
            count.passed,
            count.scored,
            len(shown.errors),
            bool(cell.outdated),
            name,
        ]
    figures = metrics([cell.shown for cell in results])
    return {
        "name": variant.name,
        "label": model_name(variant),
        "harness": harness_of(variant),
        "all_evals": len(results),
        "stale": sum(bool(cell.outdated) for cell in results),
        "metrics": metrics_json(figures),
        "trial_cost_usd": _trial_cost(results),
        "history": _history(past),
        "cells": cells,
    }


def _trial_cost(results: Sequence[CellResult]) -> float | None:
    """The mean over all scored trials, since a failed one is paid for too."""
    costs = [t.attempt.cost(c.shown.target.pricing) for c in results for t in c.shown.scored]
    return mean(each for each in costs if each is not None)


def _time(version: CellTrials) -> datetime:
    return max(trial.time for trial in version.scored)


def _history(past: Past) -> list[tuple[str, float | None, int]]:
    """The mean rate of the evals that had results by then, at the end of each sitting."""
    past.sort()
    rates: dict[str, float] = {}
    sitting: set[str] = set()
    points = []
    for (time, name, rate), following in zip(past, [*past[1:], None], strict=False):
        rates[name] = rate
        sitting.add(name)
        if not following or following[0] - time > _ONE_SITTING or following[1] in sitting:
            points.append((time.isoformat(), mean(rates.values()), len(rates)))
            sitting.clear()
    return points[-_MOST_POINTS:]


def _script(path: Path, start: str, value: object) -> None:
    data = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
    path.write_text(f"{start}{data};\n", encoding="ascii")
