"""What some kinds of sandbox can do beyond `Sandbox`. A caller asks with `isinstance`."""

import socket
from collections.abc import Mapping
from contextlib import AbstractContextManager
from os import terminal_size
from typing import Protocol, runtime_checkable

from ci_evals.model.world import Service


class RunningService(Protocol):
    """A service that has been started."""

    def is_ready(self, seconds: float) -> bool:
        """Whether its `ready` command exits 0 within `seconds`."""

    def exit_code(self) -> int | None:
        """None while it runs."""

    def log(self) -> bytes:
        """The end of what it has printed."""


@runtime_checkable
class RunsImages(Protocol):
    """A sandbox that can have other containers beside it."""

    def start_image(self, service: Service, env: Mapping[str, str]) -> RunningService:
        """Starts a container that shares the sandbox's network, and ends with the sandbox."""


@runtime_checkable
class SwitchesNetwork(Protocol):
    """A sandbox whose own network can be taken away and given back while it runs."""

    def use_network(self, wanted: bool) -> bool:
        """Connects or disconnects it, and returns whether it now has an open network."""


@runtime_checkable
class HasTerminal(Protocol):
    """A sandbox that can run an interactive command."""

    def terminal(
        self, script: str, env: Mapping[str, str], size: terminal_size
    ) -> AbstractContextManager[socket.socket]:
        """Runs `script` on a terminal, whose other end is the socket until the script ends."""
