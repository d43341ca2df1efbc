"""npm's download cache, copied into a build sandbox and out again.

It is kept as an archive that the host never opens. npm checks each package against its hash, and
only installs that no agent has touched use it.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ci_evals.sandbox.commands import Capture, run
from ci_evals.sandbox.protocol import Context, Sandbox

NPM_CACHE = '"${TMPDIR:-/tmp}/npm-cache"'
_SECONDS = 600


@contextmanager
def kept_downloads(context: Context, sandbox: Sandbox, name: str) -> Iterator[None]:
    """Gives the sandbox what the install `name` downloaded last time, and keeps the rest."""
    folder = context.environment.get("CI_EVALS_DOWNLOADS")
    path = Path(folder, f"{name}.tar").expanduser() if folder else None
    if path and path.is_file():
        script = f"mkdir -p {NPM_CACHE} && tar -xof - -C {NPM_CACHE} || rm -rf {NPM_CACHE}"
        run(sandbox, script, timeout=_SECONDS, stdin=path.read_bytes())
    yield
    if path:
        # Without the cache, the next install is only slower.
        with suppress(OSError):
            _save(sandbox, path)


def _save(sandbox: Sandbox, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    staging, deadline = path.with_name(f".{secrets.token_hex(4)}"), time.monotonic() + _SECONDS
    try:
        with staging.open("wb") as file:

            def keep(chunk: bytes) -> None:
                file.write(chunk)

            code = sandbox.execute(
                f"tar -cf - -C {NPM_CACHE} _cacache",
                env={},
                stdin=b"",
                stdout=keep,
                stderr=Capture(),
                until=lambda: time.monotonic() > deadline,
            )
        if code == 0:
            staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)
