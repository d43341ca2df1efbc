"""A service that runs from an image, in a container beside the sandbox."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ci_evals.errors import SandboxError
from ci_evals.sandbox.commands import run
from ci_evals.sandbox.docker.engine import docker_errors
from ci_evals.sandbox.protocol import Sandbox

_LOG_LINES = 2000


@dataclass(frozen=True)
class ImageService:
    """A `RunningService` that is a container."""

    api: Any
    container: str
    inside: Sandbox
    ready: str | None

    def is_ready(self, seconds: float) -> bool:
        # The container may have just ended, which `exit_code` reports.
        with suppress(SandboxError):
            return run(self.inside, self.ready or "true", timeout=seconds).code == 0
        return False

    def exit_code(self) -> int | None:
        with docker_errors("look at a service"):
            state = self.api.inspect_container(self.container)["State"]
        return None if state["Running"] else int(state["ExitCode"])

    def log(self) -> bytes:
        with docker_errors("read a service's log"):
            return bytes(self.api.logs(self.container, tail=_LOG_LINES))
