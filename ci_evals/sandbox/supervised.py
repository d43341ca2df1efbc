"""The host's side of guest/supervisor.py: a sandbox that is a tree of local processes."""

import marshal
import os
import select
import selectors
import socket
import subprocess
import termios
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from ci_evals.errors import Interrupted, SandboxError
from ci_evals.sandbox.cache import remove_tree
from ci_evals.sandbox.protocol import Handler, Sink, Tool

_POLL_SECONDS = 0.05
_CHUNK = 1 << 16
# Enough to empty a pipe, without following a daemon that goes on writing to it.
_LAST_READS = 32


@dataclass(frozen=True)
class Paths:
    """A sandbox's folders and search path, as seen from inside it."""

    workspace: str
    home: str
    scratch: str
    tools: str
    system_path: str


def enter(workspace: str) -> str:
    """Script that changes to the workspace, even if an agent removed or locked it."""
    path = quote(workspace)
    return f"cd {path} 2>/dev/null || {{ mkdir -p {path}; chmod u+rwx {path}; cd {path}; }} || exit"


class SupervisedSandbox:
    def __init__(
        self,
        command: Callable[[int], Sequence[str]],
        paths: Paths,
        env: Mapping[str, str],
        folder: Path,
        keep: Callable[[Path, str], None],
        stop: threading.Event,
    ) -> None:
        self.workspace, self.home, self.scratch = paths.workspace, paths.home, paths.scratch
        self.system_path = paths.system_path
        self._tools, self._env, self._folder = paths.tools, env, folder
        self._keep, self._stop = keep, stop
        self._closed = threading.Event()
        self._control, theirs = socket.socketpair()
        with theirs, (folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                command(theirs.fileno()),
                env={},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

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
        """Hands the supervisor a command and its pipes, and serves those until it ends."""
        with ExitStack() as stack:
            (their_in, feed), (out, their_out), (err, their_err) = os.pipe(), os.pipe(), os.pipe()
            feeder = stack.enter_context(open(feed, "wb", buffering=0))
            for each in (out, err):
                stack.callback(os.close, each)
            try:
                reply = stack.enter_context(self._request(b"x", their_in, their_out, their_err))
            finally:
                for each in (their_in, their_out, their_err):
                    os.close(each)
            with suppress(OSError):
                request = f"{enter(self.workspace)}; {script}", {**self._env, **env}
                reply.sendall(marshal.dumps(request))
            sinks, unsent = {out: stdout, err: stderr}, memoryview(stdin)
            selector = stack.enter_context(selectors.DefaultSelector())
            for each in (feed, out, err, reply.fileno()):
                os.set_blocking(each, False)
                event = selectors.EVENT_WRITE if each == feed else selectors.EVENT_READ
                selector.register(each, event)
            ended = False
            while not (ended or self._stop.is_set() or until()):
                for key, _ in selector.select(_POLL_SECONDS):
                    if key.fd == reply.fileno():
                        ended = True
                    elif key.fd == feed:
                        if not (unsent := _feed(feed, unsent)):
                            selector.unregister(feed)
                            feeder.close()
                    elif chunk := os.read(key.fd, _CHUNK):
                        sinks[key.fd](chunk)
                    else:
                        selector.unregister(key.fd)
            if not ended:
                self.stop_processes()
            for descriptor, sink in sinks.items():
                _drain(descriptor, sink)
            if not ended and self._stop.is_set():
                raise Interrupted("Interrupted.")
            return self._answer(reply) if ended else None

    def listen(self, handler: Handler) -> int:
        with self._request(b"l") as reply:
            descriptors = socket.recv_fds(reply, 1, 1)[1]
        if not descriptors:
            raise self._died()
        listener = socket.socket(fileno=descriptors[0])
        port = int(listener.getsockname()[1])
        threading.Thread(target=self._accept, args=(listener, handler), daemon=True).start()
        return port

    @contextmanager
    def terminal(
        self, script: str, env: Mapping[str, str], size: os.terminal_size
    ) -> Iterator[socket.socket]:
        outer, inner = os.openpty()
        termios.tcsetwinsize(inner, (size.lines, size.columns))
        # As the leader of a session of its own, a shell gets Ctrl-C and job control.
        leading = f"command -v setsid >/dev/null && exec setsid -wc sh -c {quote(script)}; {script}"
        ours, theirs = socket.socketpair()
        with ours, theirs, self._request(b"x", inner, inner, inner) as reply:
            os.close(inner)
            request = f"{enter(self.workspace)}; {leading}", {**self._env, **env}
            reply.sendall(marshal.dumps(request))
            threading.Thread(
                target=_forward_terminal, args=(outer, theirs, reply), daemon=True
            ).start()
            yield ours

    def stop_processes(self) -> None:
        with self._request(b"s") as reply:
            self._answer(reply)

    def snapshot(self, layer: str) -> None:
        self.stop_processes()
        self._keep(self._folder, layer)

    def close(self) -> None:
        self._closed.set()
        self._control.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
        remove_tree(self._folder)

    def _accept(self, listener: socket.socket, handler: Handler) -> None:
        with listener:
            poll = select.poll()
            poll.register(listener, select.POLLIN)
            while not self._closed.is_set():
                if poll.poll(200):
                    connection, _ = listener.accept()
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=handler, args=(connection,), daemon=True).start()

    def _request(self, kind: bytes, *descriptors: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._control, [kind], [theirs.fileno(), *descriptors])
                # On macOS, a socket that is closed while it is on its way may arrive dead.
                waiting = select.poll()
                for each in (ours, self._control):
                    waiting.register(each, select.POLLIN)
                if ours.fileno() not in dict(waiting.poll()) or not ours.recv(1):
                    raise ConnectionError
            except OSError:
                ours.close()
                raise self._died() from None
        return ours

    def _answer(self, reply: socket.socket) -> int:
        try:
            return int(reply.recv(16))
        except (OSError, ValueError):
            raise self._died() from None

    def _died(self) -> SandboxError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        log = (self._folder / "log").read_text(errors="replace").strip()[-1000:]
        return SandboxError(f"The sandbox ended unexpectedly. {log}".strip())


def _forward_terminal(terminal: int, user: socket.socket, ended: socket.socket) -> None:
    """Copies both ways between a terminal and a socket, until the command has ended."""
    with suppress(OSError, ValueError):
        while ready := select.select([terminal, user.fileno(), ended.fileno()], [], [])[0]:
            if terminal in ready:
                user.sendall(os.read(terminal, _CHUNK))
            elif ended.fileno() in ready:
                break
            else:
                os.write(terminal, user.recv(_CHUNK))
    os.close(terminal)
    with suppress(OSError):
        user.shutdown(socket.SHUT_WR)


def _feed(descriptor: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(descriptor, unsent[:_CHUNK]) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:
        return unsent[:0]


def _drain(descriptor: int, sink: Sink) -> None:
    with suppress(BlockingIOError):
        for _ in range(_LAST_READS):
            if not (chunk := os.read(descriptor, _CHUNK)):
                return
            sink(chunk)
