"""The static HTML report. Its data is in scripts, since a file:// page can't fetch JSON."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path

from ci_evals.analysis.assessment import Summary
from ci_evals.analysis.cell_assessment import CellAssessment
from ci_evals.analysis.metrics import CellResult, all_sets, metrics, past_versions
from ci_evals.analysis.statistics import mean
from ci_evals.config.event import current_event
from ci_evals.config.files import REPORT_MARK
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.digest import digest
from ci_evals.model.plan import Target
from ci_evals.model.trial import History, Trial
from ci_evals.model.variant import Variant
from ci_evals.report import history
from ci_evals.report.comparison import describe_gain
from ci_evals.report.detail import DETAIL_FILES, trial_detail, trial_record
from ci_evals.report.findings import broken_setups, eval_lines, unfinished_lines
from ci_evals.report.replay import describe_fork, replay_summary, short_diff, unseen_files
from ci_evals.report.results_json import Json, metrics_json
from ci_evals.report.summary import headline, variant_lines
from ci_evals.results.cells import (
    all_histories,
    baseline_comparisons,
    harness_of,
    results_by_variant,
)
from ci_evals.sandbox.cache import remove_tree
from ci_evals.store.store import Store
from ci_evals.suite.project import Project
from ci_evals.suite.selection import check_selection

_CELLS = "cells"
_BADGE_COLOURS = ((0.8, "#2e7d32"), (0.5, "#9a6700"), (0, "#c62828"))
_BADGE = """<svg xmlns="http://www.w3.org/2000/svg" width="150" height="20" role="img">
<title>agent evals: {text}</title>
<rect width="150" height="20" rx="3" fill="{colour}"/>
<path d="M3 0h75v20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3" fill="#555"/>
<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11" text-anchor="middle">
<text x="39" y="14">agent evals</text><text x="114" y="14">{text}</text>
</g>
</svg>
"""
# With the steps of every version, a report would grow with the age of the repository.
_EARLIER_VERSIONS_IN_FULL = 2
_METHODS = {"fresh": "Fresh trials", "recheck": "Replayed again"}


def write_site(project: Project, store: Store, folder: Path, summary: Summary | None) -> Path:
    """Writes the report to `folder`, and returns the page to open. `summary` is a plan's."""
    check_selection(project.variants.values(), project.evals.values(), project.selection)
    _reset_folder(folder)
    assessed = {each.planned.key: each for each in summary.assessment.cells} if summary else {}
    labels = _labels(project.variants.values())
    variants: list[Json] = [
        _variant_data(project, store, variant, results, assessed, folder / _CELLS)
        | {"label": labels[variant.name]}
        for variant, results in results_by_variant(project, store)
        if any(cell.shown.trials or cell.imported for cell in results)
    ]
    event = current_event(project.environment)
    pairs = baseline_comparisons(project, store, project.variants)
    data = {
        "name": project.root.name,
        "repository": event and event.repository_url,
        "variants": variants,
        "pairs": [[*each.names, describe_gain(each)] for each in pairs],
        "pull": _pull_data(summary) if summary and any(e.base for e in assessed.values()) else None,
    }
    _write_script(folder / REPORT_MARK, "window.RESULTS = ", data)
    live = (each for each in variants if not project.variants[each["name"]].archived)
    (folder / "badge.svg").write_text(_badge(each["metrics"]["rate"] for each in live))
    for asset in (files("ci_evals.report") / "static").iterdir():
        (folder / asset.name).write_bytes(asset.read_bytes())
    return (folder / "index.html").resolve()


def _labels(variants: Iterable[Variant]) -> dict[str, str]:
    """A unique label for each variant."""
    preferred = {each.name: each.label or each.name for each in variants}
    uses = Counter(preferred.values())
    return {
        name: label if uses[label] == 1 or label == name else f"{label} ({name})"
        for name, label in preferred.items()
    }


def _reset_folder(folder: Path) -> None:
    if folder.is_dir() and any(folder.glob("[!.]*")) and not (folder / REPORT_MARK).exists():
        raise UsageError(f"{folder} holds files that aren't a report. Choose another --output.")
    remove_tree(folder / _CELLS)
    (folder / _CELLS).mkdir(parents=True)
    (folder / REPORT_MARK).touch()


def _variant_data(
    project: Project,
    store: Store,
    variant: Variant,
    results: Sequence[CellResult],
    assessed: Mapping[tuple[str, str], CellAssessment],
    folder: Path,
) -> Json:
    """One variant's data for the overview. Each cell's details go to a file in `folder`."""
    cells: Json = {}
    listed = []
    past = list(history.imported(store.imported(variant.name)))
    for cell in (each for each in results if each.shown.trials):
        target, planned = cell.current.target, assessed.get((cell.variant, cell.eval))
        histories = all_histories(Cell(variant, project.evals[cell.eval]), target, store)
        past += history.measured(cell.eval, past_versions(histories, target))
        # A base that had another name is no version of this cell.
        base = planned.base.target.attempt_fingerprint if planned and planned.base else None
        if base and all(each.attempt.fingerprint != base for each in histories):
            histories += store.histories(base)
        listed.append((cell, _listed_sets(cell, histories, planned)))
    in_full = (each for _, sets in listed for each in sets if each.in_full)
    store.fetch((trial.attempt for each in in_full for trial in each.trials), DETAIL_FILES)
    for cell, sets in listed:
        name, count = digest([variant.name, cell.eval])[:16], cell.shown.count
        details = _cell_data(store, cell, sets)
        _write_script(folder / f"{name}.js", f'window.CELLS["{name}"] = ', details)
        errors, stale = len(cell.shown.errors), bool(cell.outdated)
        cells[cell.eval] = [count.passed, count.scored, errors, stale, name]
    return {
        "name": variant.name,
        "model": variant.model,
        "harness": harness_of(variant),
        "all_evals": len(results),
        "stale": sum(bool(cell.outdated) for cell in results),
        "metrics": metrics_json(metrics([cell.shown for cell in results])),
        "trial_cost_usd": _trial_cost(results),
        "history": history.history_of(past),
        "cells": cells,
    }


def _trial_cost(results: Sequence[CellResult]) -> float | None:
    """The mean cost of all scored trials, since a failed one is paid for too."""
    costs = [t.attempt.cost(c.shown.target.pricing) for c in results for t in c.shown.scored]
    return mean(each for each in costs if each is not None)


def _write_script(path: Path, start: str, value: object) -> None:
    data = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
    path.write_text(f"{start}{data};\n", encoding="ascii")


def _badge(rates: Iterable[float | None]) -> str:
    """An SVG badge for a README, with the mean of the variants' pass rates."""
    rate = mean(each for each in rates if each is not None)
    if rate is None:
        return _BADGE.format(text="no results", colour="#777")
    colour = next(colour for least, colour in _BADGE_COLOURS if rate >= least)
    return _BADGE.format(text=f"{rate:.0%} pass", colour=colour)


def _pull_data(summary: Summary) -> Json:
    """The data of the page that compares a change with its base."""
    assessment = summary.assessment
    bases = {head.id: base.id for cell in assessment.cells for base, head in cell.slots}
    title, money = headline(summary)
    return {
        "title": title,
        "money": money,
        "base": assessment.plan.base,
        "replayed": replay_summary(assessment),
        "unseen": unseen_files(assessment),
        "moved": summary.moved,
        "setups": list(map(asdict, broken_setups(summary))),
        "unfinished": [[e.variant, e.eval, e.status, e.reason] for e in unfinished_lines(summary)],
        "variants": list(map(asdict, variant_lines(summary))),
        "cells": [
            asdict(line)
            | {
                "fork": line.fork and [describe_fork(line.fork), short_diff(line.fork)],
                "base_trial": bases.get(line.trial or ""),
            }
            for line in eval_lines(summary)
        ],
    }


@dataclass(frozen=True)
class ListedSet:
    title: str
    trials: Sequence[Trial]
    in_full: bool
    """Whether the report holds the steps and patches of its trials."""


def _listed_sets(
    cell: CellResult, histories: Sequence[History], assessed: CellAssessment | None
) -> list[ListedSet]:
    """The present trials, those that the plan compares them with, and then all the others."""
    shown = cell.shown
    titles: dict[tuple[str, str], str] = {}
    if assessed and assessed.base:
        sides = {"With the change": assessed.head, "Base": assessed.base}
        if assessed.supersedes:
            sides = {"Current": assessed.head, "Superseded": assessed.base}
        for method, looks in assessed.looks.items():
            base, head = looks[-1]
            sides |= {f"{_METHODS[method]}, change": head, f"{_METHODS[method]}, base": base}
        for title, side in sides.items():
            titles.setdefault(_key(side.target, side.set.id), title)
    titles.setdefault(_key(shown.target, shown.set.id), "Latest" if cell.outdated else "Current")
    found = {
        (trials[0].attempt.fingerprint, trials[0].attempt.set.id): trials
        for trials in all_sets(histories, shown.target)
    }
    listed = [ListedSet(titles[key], found.pop(key), True) for key in titles if key in found]
    versions = 0
    for trials in found.values():
        confirms = trials[0].attempt.confirmation
        title = "Earlier confirmation" if confirms else "Earlier version"
        listed.append(ListedSet(title, trials, versions < _EARLIER_VERSIONS_IN_FULL))
        versions += not confirms
    return listed


def _cell_data(store: Store, cell: CellResult, sets: Sequence[ListedSet]) -> Json:
    pricing = cell.shown.target.pricing
    return {
        "metrics": metrics_json(metrics([cell.shown])),
        "sets": [
            {
                "title": each.title,
                "trials": [
                    trial_detail(store, trial, pricing)
                    if each.in_full
                    else trial_record(trial, pricing)
                    for trial in sorted(each.trials, key=lambda one: one.attempt.slot)
                ],
            }
            for each in sets
        ],
    }


def _key(target: Target, set_id: str) -> tuple[str, str]:
    return target.attempt_fingerprint, set_id
