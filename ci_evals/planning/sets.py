"""The sets of trials that a run fills, and their slots."""

from dataclasses import dataclass

from ci_evals.analysis.slots import CellTrials, cell_trials
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Target
from ci_evals.model.trial import FIRST_SET, Attempt, TrialSet
from ci_evals.store.store import Store


@dataclass(frozen=True)
class SetToFill:
    """One set of a cell's trials, with the variant and eval that it has in this checkout."""

    name: str
    cell: Cell
    target: Target
    set: TrialSet = FIRST_SET
    seconds: float = 0.0
    """How long one trial is likely to take."""
    confirmation: bool = False
    base: "SetToFill | None" = None
    """The set at the base that the gate compares it with."""
    replay_from: tuple[str, ...] = ()
    """The fingerprints of the cell's other versions whose recordings it may replay."""
    repeats: tuple[Attempt, ...] = ()
    """For a recheck, the attempts whose conversations its slots repeat in turn."""
    commit: str | None = None
    """The base's commit, if it is a set of the base."""
    changed_from: str | None = None
    """The plan's base, in which a control can run even if the gate doesn't compare the cell."""

    @property
    def after(self) -> "SetToFill | None":
        """The base's set, if each slot of that must be filled first, so that this can replay it."""
        replays = self.base and self.base.target.attempt_fingerprint in self.replay_from
        return self.base if replays else None

    def stored(self, store: Store) -> CellTrials:
        return cell_trials(store.histories(self.target.attempt_fingerprint), self.target, self.set)


@dataclass(frozen=True)
class Slot:
    """One numbered place in a set, which one trial is to fill."""

    of: SetToFill
    number: int = 1

    @property
    def cell(self) -> Cell:
        return self.of.cell

    @property
    def target(self) -> Target:
        return self.of.target

    @property
    def name(self) -> str:
        return f"{self.of.name} #{self.number}"

    @property
    def repeats(self) -> Attempt | None:
        """For a recheck, the attempt whose recording it replays."""
        repeats = self.of.repeats
        return repeats[(self.number - 1) % len(repeats)] if repeats else None
