"""A thread-safe cache for work that many trials need."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from ci_evals.errors import SandboxError

Value = TypeVar("Value")


class Once(Generic[Value]):
    """Computes the value for each key once, however many threads ask for it.

    After a failure, the next caller retries, up to `retries` times. From then on every caller gets
    the last failure at once, marked as lasting.
    """

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._locks: dict[Hashable, threading.Lock] = {}
        self._values: dict[Hashable, Value] = {}
        self._failures: dict[Hashable, list[SandboxError]] = {}

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._locks.setdefault(key, threading.Lock()):
            failures = self._failures.setdefault(key, [])
            if failures and failures[-1].lasting:
                raise type(failures[-1])(str(failures[-1]), lasting=True)
            if key not in self._values:
                try:
                    self._values[key] = make()
                except SandboxError as failure:
                    failures.append(failure)
                    failure.lasting |= len(failures) > self._retries
                    raise
            return self._values[key]
