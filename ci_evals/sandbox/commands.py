"""Running a command to its end, with a time limit and bounded memory."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from ci_evals.errors import SetupError
from ci_evals.sandbox.protocol import Sandbox

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Capture:
    """A sink that keeps the start and the end of a stream, however long it is."""

    def __init__(self, limit: int = 1 << 20) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._length = 0

    def __call__(self, chunk: bytes) -> None:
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

    def tail(self, length: int = 3000) -> str:
        streams = (last_words(each, length) for each in (self.stdout, self.stderr))
        return "\n".join(filter(None, streams))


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
) -> Output:
    """Runs a command to its end or its timeout, keeping at most `limit` bytes of each stream."""
    stdout, stderr = Capture(limit), Capture(limit)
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
    user: str | None = None,
) -> Output:
    """Runs a command, and raises `SetupError` unless it succeeds. `what` names it in the error."""
    output = run(sandbox, script, timeout=timeout, env=env, stdin=stdin, user=user)
    if output.code is None:
        raise SetupError(f"{what} took over {timeout:g} s.\n{output.tail()}")
    if output.code:
        raise SetupError(f"{what} exited with {output.code}.\n{output.tail()}")
    return output
