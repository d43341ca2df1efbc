"""Removing stored trials that nothing shows any more."""

import shutil
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from ci_evals.model.trial import now
from ci_evals.planning.results import results_by_variant
from ci_evals.store.index import index_of, subfolders
from ci_evals.store.records import read_histories
from ci_evals.store.store import Store
from ci_evals.suite.project import Project


def prune_results(project: Project, store: Store, age: timedelta, *, dry_run: bool) -> Counter[str]:
    """Removes old trials of inputs that no cell has any more, unless the export shows them.

    Returns how many, by the folder of their cell.
    """
    kept = {
        side.target.attempt_fingerprint
        for _, results in results_by_variant(project, store)
        for cell in results
        for side in (cell.current, cell.shown)
    }
    trials = (
        Path(folder, name)
        for fingerprint, folders in index_of([store.root]).folders.items()
        if fingerprint not in kept
        for folder in folders
        for name in subfolders(folder)
    )
    outdated = [
        trial
        for trial in trials
        if any(each.attempt.started_at < now() - age for each in read_histories([str(trial)]))
    ]
    for trial in () if dry_run else outdated:
        # Hidden first, since half a trial would read as a damaged one.
        shutil.rmtree(trial.rename(trial.with_name(f".partial-{trial.name}")))
        with suppress(OSError):
            for parent in trial.relative_to(store.root).parents[:-1]:
                (store.root / parent).rmdir()
    return Counter(str(each.parents[1].relative_to(project.root)) for each in outdated)
