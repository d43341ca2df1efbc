"""A clean room that starts while the agent waits for its model, so that grading needn't."""

import threading
from concurrent.futures import Future
from contextlib import suppress

from ci_evals.errors import CiEvalsError
from ci_evals.sandbox.protocol import Backend, Sandbox, Spec


class Spare:
    """For one trial. It is as fresh as any other copy, since nothing has run in it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting: dict[Spec, Future[Sandbox]] = {}

    def prepare(self, spec: Spec) -> None:
        future = self._waiting[spec] = Future()

        def start() -> None:
            try:
                future.set_result(self._backend.start(spec))
            except BaseException as failure:
                future.set_exception(failure)

        # Unlike an executor's, this thread can't keep an interrupted run from ending.
        threading.Thread(target=start, daemon=True).start()

    def start(self, spec: Spec) -> Sandbox:
        """The prepared one, if it is of this `spec`, or else a new one."""
        future = self._waiting.pop(spec, None)
        return future.result() if future else self._backend.start(spec)

    def close(self) -> None:
        while self._waiting:
            with suppress(CiEvalsError):
                self._waiting.popitem()[1].result().close()
