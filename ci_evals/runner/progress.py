"""The interface through which a run reports its progress."""

from typing import Protocol

from ci_evals.model.trial import Trial


class Progress(Protocol):
    """A listener to a run. It is called from many threads."""

    def note(self, message: str) -> None: ...

    def queued(self, jobs: int) -> None: ...

    def started(self, name: str) -> None: ...

    def ended(self, name: str, trial: Trial | None, cost: float | None) -> None:
        """A job has ended. `trial` is None if another process ran it meanwhile."""


class Silence:
    """A listener that shows nothing."""

    def note(self, message: str) -> None:
        pass

    def queued(self, jobs: int) -> None:
        pass

    def started(self, name: str) -> None:
        pass

    def ended(self, name: str, trial: Trial | None, cost: float | None) -> None:
        pass
