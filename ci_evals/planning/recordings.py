"""Which stored attempts' recordings a slot may replay."""

from collections.abc import Sequence

from ci_evals.analysis.discarded import is_replayable
from ci_evals.analysis.slots import CellTrials, cell_trials
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Target
from ci_evals.model.trial import Attempt
from ci_evals.store.store import Store

_MOST_VERSIONS = 4


def versions_to_replay(store: Store, cell: Cell, target: Target, base: Target | None) -> list[str]:
    """The fingerprints of the cell's other versions, in the order in which they are preferred.

    That is the base's, and then the newest that are stored, which include those of a branch's
    earlier pushes. The order never depends on how their trials went.
    """
    if not (cell.variant.model and target.replay_since):
        return []
    known = [base.attempt_fingerprint] if base else []
    others = dict.fromkeys([*known, *store.versions(cell)])
    return [each for each in others if each != target.attempt_fingerprint][:_MOST_VERSIONS]


def recorded_elsewhere(
    store: Store, cell: Cell, trials: CellTrials, versions: Sequence[str]
) -> list[Attempt]:
    """The attempts of other versions that the slots of `trials` may replay, the preferred first."""
    if trials.redrawn:
        return []
    found: list[Attempt] = []
    variant, target = cell.variant, trials.target
    ours = variant.agent, variant.provider and variant.provider.name, variant.model
    for fingerprint in versions:
        theirs = cell_trials(store.forgiving().histories(fingerprint), target)
        recorded = [
            each
            for each in theirs.attempts
            if each.recorded_since and (each.agent, each.provider, each.model) == ours
        ]
        rejected = any(each.replay and each.replay.rejected for each in recorded)
        recorded = [each for each in recorded if not (rejected and each.replay)]
        # If one is too old, none is used, so that a cell's trials all meet the same model.
        if all(is_replayable(each, target) for each in recorded):
            # Newest first, since a slot's later attempt goes on from, or replaces, an earlier.
            found += reversed(recorded)
    return found
