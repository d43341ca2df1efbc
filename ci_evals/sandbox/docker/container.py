"""One sandbox: a container that idles while commands are run in it."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from docker.utils.socket import STDOUT, SocketError, frames_iter

from ci_evals.errors import Interrupted, SandboxError
from ci_evals.sandbox.docker.engine import RUN_LABEL, hang_up, send, speaking
from ci_evals.sandbox.docker.relay import Relay
from ci_evals.sandbox.protocol import Handler, Sink, Tool
from ci_evals.sandbox.supervised import Paths, enter

LAYER_REPOSITORY = "ci-evals-layer"
_POLL_SECONDS = 0.05
_KILL_SECONDS = 5
# The exec's own shell is spared, and so is the container's first process.
_KILL_ALL = "kill -9 -1 2>/dev/null; kill -9 -1 2>/dev/null; exit 0"


@dataclass(frozen=True)
class Container:
    """A running container, and what must be undone when it goes."""

    api: Any
    id: str
    labels: dict[str, str]
    user: str
    stop: threading.Event
    need_relay_image: Callable[[], None]
    cleanup: ExitStack
    own_user: str = ""
    """The image's, where the agent runs as another."""


class DockerSandbox:
    """A sandbox that is a container, in which each command is an exec."""

    def __init__(self, container: Container, paths: Paths, env: Mapping[str, str]) -> None:
        self.workspace, self.home, self.scratch = paths.workspace, paths.home, paths.scratch
        self.system_path = paths.system_path
        self._container, self._api = container, container.api
        self._tools, self._env = paths.tools, env
        self._relays: list[Relay] = []

    def tool_path(self, tool: Tool) -> str:
        return f"{self._tools}/{tool.name}"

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
        stop = self._container.stop
        code = self._exec(
            f"{enter(self.workspace)}; {script}",
            self._container.user if user is None else user or self._container.own_user,
            {**self._env, **env},
            stdin,
            (stdout, stderr),
            lambda: stop.is_set() or until(),
        )
        if code is None and stop.is_set():
            raise Interrupted("Interrupted.")
        if code is None:
            self.stop_processes()
        if any(relay.broken for relay in self._relays):
            self._relays.clear()
            raise SandboxError("The sandbox lost its connection to the gateway.")
        return code

    def listen(self, handler: Handler) -> int:
        self._container.need_relay_image()
        with speaking("start the relay to the gateway"):
            relay = Relay(self._api, self._container.id, self._container.labels, handler)
            self._container.cleanup.callback(relay.close)
            self._relays.append(relay)
            return relay.start()

    def stop_processes(self) -> None:
        deadline = time.monotonic() + _KILL_SECONDS
        with suppress(SandboxError):
            sinks = (_ignore, _ignore)
            user = self._container.user
            if (
                self._exec(_KILL_ALL, user, {}, b"", sinks, lambda: time.monotonic() > deadline)
                == 0
            ):
                return
        # No process can start in a container that is at its limit of processes or memory.
        with speaking("stop the sandbox's processes"):
            self._api.restart(self._container.id, timeout=0)

    def snapshot(self, layer: str) -> None:
        with speaking("keep the prepared workspace"):
            # Containers inherit their image's labels.
            conf = {"Labels": {RUN_LABEL: ""}}
            self._api.commit(self._container.id, LAYER_REPOSITORY, layer, conf=conf)

    def close(self) -> None:
        self._container.cleanup.close()

    def _exec(
        self,
        script: str,
        user: str,
        env: Mapping[str, str],
        stdin: bytes,
        sinks: tuple[Sink, Sink],
        until: Callable[[], bool],
    ) -> int | None:
        """Runs one exec, and returns its exit code, or None as soon as `until` holds."""
        # `read` holds output back until the SDK has let go of the socket, whose buffer would
        # swallow it. `head` ends the input, since not every transport can half-close.
        start = (
            f'head -c {len(stdin)} | sh -c "$0" sh' if stdin else 'exec sh -c "$0" sh </dev/null'
        )
        command = ["sh", "-c", f"read _; {start}", script]
        with speaking("run a command in the sandbox"):
            process = self._api.exec_create(
                self._container.id, command, stdin=True, user=user, environment=dict(env)
            )
            stream = self._api.exec_start(process, socket=True)
            reader = threading.Thread(target=_read, args=(stream, *sinks), daemon=True)
            reader.start()
            threading.Thread(target=_write, args=(stream, stdin), daemon=True).start()
            try:
                while reader.is_alive():
                    if until():
                        return None
                    reader.join(_POLL_SECONDS)
            finally:
                hang_up(stream)
                reader.join(1)
            while (state := self._api.exec_inspect(process))["Running"]:
                if until():
                    return None
                time.sleep(0.005)
            code = state["ExitCode"]
            if code is None or (code > 128 and not self._is_running()):
                raise SandboxError("The sandbox's container was stopped from outside.")
            return int(code)

    def _is_running(self) -> bool:
        # The engine reports a command's end a moment before that of its container.
        time.sleep(0.3)
        return bool(self._api.inspect_container(self._container.id)["State"]["Running"])


def _read(stream: Any, stdout: Sink, stderr: Sink) -> None:
    with suppress(OSError, SocketError, ValueError):
        for number, chunk in frames_iter(stream, tty=False):
            (stdout if number == STDOUT else stderr)(chunk)


def _write(stream: Any, stdin: bytes) -> None:
    with suppress(OSError, AttributeError):
        send(stream, b"\n")
        for start in range(0, len(stdin), 1 << 20):
            send(stream, stdin[start : start + (1 << 20)])


def _ignore(chunk: bytes) -> None:
    pass
