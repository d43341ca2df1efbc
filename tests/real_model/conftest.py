import os
import re
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.tools import OLLAMA_VARIABLE, need


class Ollama:
    """One test's own server, on the model files that all share."""

    def __init__(self, folder):
        installed = Path(os.environ[OLLAMA_VARIABLE])
        # Bound but never listening, so that no other test's server takes the port after `stop`.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self._address = self._reservation.getsockname()
        self.url = "http://{}:{}".format(*self._address)
        env = {
            "HOME": str(folder),
            "OLLAMA_HOST": self.url,
            "OLLAMA_MODELS": str(installed / "models"),
            "OLLAMA_NOPRUNE": "1",
            "OLLAMA_NO_CLOUD": "1",
        }
        folder.mkdir()
        self.log = folder / "log"
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [installed / "bin/ollama", "serve"],
                env=env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def is_reachable(self):
        with socket.socket() as client:
            return client.connect_ex(self._address) == 0

    def wait_until_ready(self):
        deadline = time.monotonic() + 120
        while not self.is_reachable():
            assert self._process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)

    def requests(self):
        """The status and the path of each POST, by the server's own log."""
        return re.findall(r'^\[GIN].*?\| (\d{3}) \|.*POST +"(.*)"', self.log.read_text(), re.M)

    def stop(self):
        if self._process.returncode is None:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(30)
            # The model runs in a child process.
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self):
        self.stop()
        self._reservation.close()


@pytest.fixture
def ollama(tmp_path):
    need("ollama")
    server = Ollama(tmp_path / "ollama")
    try:
        server.wait_until_ready()
        yield server
    finally:
        server.close()
