"""The dollars that all of a run's trials share."""

import threading


class RunBudget:
    """The dollars that a run may spend, and those that it has spent."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.spent = 0.0
        self._lock = threading.Lock()

    def charge(self, dollars: float) -> None:
        with self._lock:
            self.spent += dollars

    @property
    def used_up(self) -> bool:
        return self.limit is not None and self.spent >= self.limit

    @property
    def complaint(self) -> str:
        return (
            f"This run's ${self.limit:.4g} of `run_usd` is used up. Run again to go on, or raise "
            "`budget.run_usd` in ci-evals.toml."
        )
