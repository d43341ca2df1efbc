"""What every kind of sandbox offers. A third party's kind implements `Backend` and `Sandbox`."""

import socket
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ci_evals.config.settings import Settings
from ci_evals.model.machine import Machine

Sink = Callable[[bytes], None]
Handler = Callable[[socket.socket], None]

NODE_IMAGE = "node:24-slim"
PYTHON_IMAGE = "python:3.12-slim"


@dataclass(frozen=True)
class Context:
    """What a backend is opened with."""

    settings: Settings
    environment: Mapping[str, str]
    project: Path
    cache: Path
    folder: Path
    """This run's own. Its name labels all that the run starts."""
    stop: threading.Event


@dataclass(frozen=True)
class Tool:
    """A program that is installed once and lent, read-only, to any sandbox."""

    name: str
    image: str
    script: str
    """Installs it into the folder $TOOL. Runs with a network."""


@dataclass(frozen=True)
class Spec:
    image: str
    layer: str | None = None
    """The snapshot to start from. None gives an empty workspace."""
    root: bool = False
    building: bool = False
    """A sandbox for setup: it has a network, and may end in a snapshot."""
    tools: tuple[Tool, ...] = ()
    machine: Machine | None = None
    """A container that the eval defines itself, in place of `image`."""


class Sandbox(Protocol):
    workspace: str
    home: str
    scratch: str
    """For the harness's own files. Never part of a snapshot."""
    system_path: str
    """A PATH with nothing on it from the workspace or the home folder."""

    def tool_path(self, tool: Tool) -> str: ...

    def execute(
        self,
        script: str,
        *,
        env: Mapping[str, str],
        stdin: bytes,
        stdout: Sink,
        stderr: Sink,
        until: Callable[[], bool],
        user: str | None = None,
    ) -> int | None:
        """Runs `sh -c script` in the workspace, and returns its exit code.

        As soon as `until()` holds, it stops every process and returns None. It raises
        `Interrupted` once `Context.stop` is set. Only a `Spec.machine` has other users: there,
        None is its agent's, and "" its own.
        """

    def listen(self, handler: Handler) -> int:
        """Opens a port on the sandbox's loopback. Each connection gets `handler`, in a thread."""

    def stop_processes(self) -> None: ...

    def snapshot(self, layer: str) -> None:
        """Keeps the present state as a layer. Only `close` may follow."""

    def close(self) -> None: ...


class Backend(Protocol):
    kind: str

    def identity(self, spec: Spec) -> str:
        """Changes whenever layers that were built on `spec.image` must be built again."""

    def start(self, spec: Spec) -> Sandbox: ...

    def install(self, tool: Tool) -> None:
        """Called only for a tool that `has` denies, and never twice at once."""

    def has(self, name: str) -> bool:
        """Whether this layer or tool exists."""

    def size(self, name: str) -> int: ...

    def discard(self, name: str) -> None: ...

    def remove_run(self, run: str) -> None:
        """Removes whatever the run with this folder name left behind."""
