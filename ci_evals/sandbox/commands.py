"""Running a command to its end, with a time limit and bounded memory."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ci_evals.errors import SetupError
from ci_evals.sandbox.explaining import explained
from ci_evals.sandbox.protocol import Sandbox, Sink

_SEARCHED = 100_000
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Capture:
    """A sink that keeps the start and the end of a stream, however long it is."""

    def __init__(self, limit: int = 1 << 20, echo: Sink | None = None) -> None:
        self._echo = echo
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._length = 0

    def __call__(self, chunk: bytes) -> None:
        if self._echo:
            self._echo(chunk)
        self._length += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]

    def content(self) -> bytes:
        cut = self._length - len(self._head) - len(self._tail)
        return bytes(self._head + (b"\n[%d bytes left out]\n" % cut if cut else b"") + self._tail)


@dataclass(frozen=True)
class Output:
    """The exit code of a command, and what it printed."""

    code: int | None
    """None if the time ran out."""
    stdout: bytes
    stderr: bytes

    def explanation(self, length: int = 3000) -> str:
        """The lines that explain a failure, and then the end of the output."""
        streams = (last_words(each, _SEARCHED) for each in (self.stderr, self.stdout))
        return explained("\n".join(filter(None, streams)), length)


def last_words(content: bytes, length: int) -> str:
    text = _COLOUR.sub("", content[-4 * length :].decode(errors="replace")).strip()
    return text if len(text) <= length else "…" + text[-length:]


def run(
    sandbox: Sandbox,
    script: str,
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    limit: int = 1 << 20,
    user: str | None = None,
    echo: Sink | None = None,
) -> Output:
    """Runs a command to its end or its timeout, keeping at most `limit` bytes of each stream."""
    stdout, stderr = Capture(limit, echo), Capture(limit, echo)
    deadline = time.monotonic() + timeout
    code = sandbox.execute(
        script,
        env=env or {},
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        until=lambda: time.monotonic() > deadline,
        user=user,
    )
    return Output(code, stdout.content(), stderr.content())


def require(
    sandbox: Sandbox,
    script: str,
    what: str,
    *,
    timeout: float = 600,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    limit: int = 1 << 20,
    user: str | None = None,
    echo: Sink | None = None,
) -> Output:
    """Runs a command, and raises `SetupError` unless it succeeds. `what` names it in the error."""
    output = run(
        sandbox, script, timeout=timeout, env=env, stdin=stdin, limit=limit, user=user, echo=echo
    )
    if output.code is None:
        raise SetupError(f"{what} took over {timeout:g} s.\n{output.explanation()}")
    if output.code:
        raise SetupError(f"{what} exited with {output.code}.\n{output.explanation()}")
    return output


class LineSink:
    """A sink that hands on whole lines, so that no secret is scrubbed in halves."""

    def __init__(self, take: Callable[[str], None]) -> None:
        self._take, self._rest = take, b""

    def __call__(self, chunk: bytes) -> None:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        for line in lines:
            self._take(line.decode(errors="replace"))

    def close(self) -> None:
        if self._rest:
            self(b"\n")
