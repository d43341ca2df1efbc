"""`migrate`: moving the trials of format 1 on the results branch into packs."""

from ci_evals.results.upkeep import Repacked, repack, results_destination
from ci_evals.store.repacking import moved_over
from ci_evals.suite.project import Project


def migrate(project: Project, *, fresh_history: bool, dry_run: bool) -> Repacked:
    """Packs the branch's trials. With `fresh_history`, its new commit has no parent."""
    to, subject = results_destination(project, "`migrate`"), "Pack the eval results"
    return repack(to, moved_over, subject, dry_run=dry_run, fresh_history=fresh_history)
