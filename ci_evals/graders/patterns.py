"""Users' regular expressions, which run on the host and so need a time limit of their own."""

import time

import regex

from ci_evals.graders.protocol import OutOfTime


class Searcher:
    """Searches within one time limit for all its calls.

    Python's `re` can't be stopped, and holds up every other thread and signal while it runs.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout, self._deadline = timeout, time.monotonic() + timeout

    def find(self, pattern: str, text: str) -> int | None:
        """Where the pattern first matches, with ^ and $ at each line, or None."""
        left = max(0.001, self._deadline - time.monotonic())
        try:
            found = regex.search(pattern, text, regex.MULTILINE, concurrent=True, timeout=left)
        except (TimeoutError, MemoryError):
            raise OutOfTime(f"The pattern /{pattern}/", self._timeout) from None
        return found.start() if found else None
