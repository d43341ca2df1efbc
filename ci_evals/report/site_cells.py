"""The report's data on one cell: every set of trials that it has had."""

from collections.abc import Sequence
from dataclasses import dataclass

from ci_evals.analysis.cell_assessment import CellAssessment
from ci_evals.analysis.metrics import CellResult, all_sets, metrics
from ci_evals.model.plan import Target
from ci_evals.model.trial import History, Trial
from ci_evals.report.detail import trial_detail, trial_record
from ci_evals.report.results_json import Json, metrics_json
from ci_evals.store.store import Store

# With the steps of every version, a report would grow with the age of the repository.
_EARLIER_VERSIONS_IN_FULL = 2
_METHODS = {"fresh": "Fresh trials", "recheck": "Replayed again"}


@dataclass(frozen=True)
class ListedSet:
    """One set of a cell's trials, as the report lists it."""

    title: str
    trials: Sequence[Trial]
    in_full: bool
    """Whether the report holds the steps and patches of its trials."""


def listed_sets(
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


def cell_data(store: Store, cell: CellResult, sets: Sequence[ListedSet]) -> Json:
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
