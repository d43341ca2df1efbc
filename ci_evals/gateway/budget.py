"""The dollars that all of a run's trials share."""

import threading
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from statistics import fmean

_ROUNDING = 1e-9


@dataclass(eq=False)
class Reservation:
    """The part of the budget that is held for one trial, so that it can finish."""

    kind: Hashable
    """A key that trials of about the same cost share."""
    estimate: float | None
    """The expected cost, from stored trials, if there are any."""
    cap: float | None
    used: float = 0.0
    """What the trial's conversation has cost so far, replayed or not."""


class RunBudget:
    """The dollars that a run may spend, and those that it has spent.

    A trial goes live only if its expected cost fits beside those of the trials under way. Otherwise
    all would run at once, and all be cut short.
    """

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.spent = 0.0
        self._held: set[Reservation] = set()
        self._finished: dict[Hashable, list[float]] = defaultdict(list)
        self._changed = threading.Condition()

    def charge(self, dollars: float) -> None:
        with self._changed:
            self.spent += dollars

    def admit(self, reservation: Reservation, stop: threading.Event | None = None) -> bool:
        """Reserves a trial's expected cost, and returns whether it fits.

        Given `stop`, it waits for other trials to end and make room.
        """
        with self._changed:
            while reservation not in self._held:
                if self._fits(reservation):
                    self._held.add(reservation)
                elif self._held and stop and not stop.is_set():
                    self._changed.wait(0.1)
                else:
                    return False
            return True

    def release(self, reservation: Reservation, *, finished: bool) -> None:
        with self._changed:
            self._held.discard(reservation)
            if finished:
                self._finished[reservation.kind].append(reservation.used)
            self._changed.notify_all()

    @property
    def used_up(self) -> bool:
        return self.limit is not None and self.spent >= self.limit

    @property
    def stop_reason(self) -> str:
        """What to tell the user of a trial that the budget stopped."""
        return (
            f"What is left of this run's ${self.limit:.4g} of `run_usd` won't pay for the trial. "
            "Run again to go on from here, or raise `budget.run_usd` in ci-evals.toml."
        )

    def _fits(self, reservation: Reservation) -> bool:
        if self.limit is None:
            return True
        # Even a trial that costs more than the whole budget gets further with each run.
        if not self.spent and not self._held:
            return True
        expected = sum(map(self._remaining_cost, (*self._held, reservation)))
        return not self.used_up and self.spent + expected <= self.limit + _ROUNDING

    def _remaining_cost(self, reservation: Reservation) -> float:
        assert self.limit is not None
        expected, seen = reservation.estimate, self._finished[reservation.kind]
        if expected is None:
            # With no estimate at all, one trial runs alone, to measure what they cost.
            expected = fmean(seen) if seen else reservation.cap or self.limit - self.spent
        return max(0.0, expected - reservation.used)
