"""One numbered place in a set of a cell, which one trial is to fill."""

from dataclasses import dataclass

from ci_evals.model.cell import Cell
from ci_evals.model.plan import Target
from ci_evals.model.trial import Attempt, TrialSet


@dataclass(frozen=True)
class Slot:
    """One numbered place in a set of a cell, which one trial is to fill."""

    cell: Cell
    target: Target
    set: TrialSet
    number: int
    confirmation: bool = False
    base: Cell | None = None
    """The cell at the base, if this slot is of a change that is compared with it."""
    replay_from: tuple[str, ...] = ()
    """The fingerprints of the cell's other versions whose recordings it may replay."""
    estimate: float | None = None
    """What a trial of the cell is likely to cost, if stored trials say."""
    repeats: Attempt | None = None
    """For a recheck, the attempt whose recording it replays."""
    commit: str | None = None
