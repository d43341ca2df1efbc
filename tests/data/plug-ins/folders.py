"""A third party's sandbox: plain folders and processes. It uses only the released protocols."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from ci_evals.errors import Interrupted, SandboxError
from ci_evals.sandbox.protocol import AGENT_USER


class FolderSandbox:
    system_path = "/usr/local/bin:/usr/bin:/bin"

    def __init__(self, context, kept, spec):
        self._stop, self._kept, self._groups, self._listeners = context.stop, kept, [], []
        self._root = Path(tempfile.mkdtemp(dir=context.folder))
        self._state = self._root / "state"
        if spec.layer:
            shutil.copytree(kept / spec.layer, self._state, symlinks=True)
        folders = self._state / "workspace", self._state / "home", self._root / "scratch"
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        self.workspace, self.home, self.scratch = map(str, folders)

    def tool_path(self, tool):
        return str(self._kept / tool.name)

    def execute(self, script, *, env, stdin, stdout, stderr, until, user=AGENT_USER):
        with tempfile.TemporaryFile() as given:
            given.write(stdin)
            given.seek(0)
            process = subprocess.Popen(
                ["sh", "-c", script],
                cwd=self.workspace,
                env={"PATH": self.system_path, "HOME": self.home, "SANDBOX": "folders", **env},
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        self._groups.append(process.pid)
        while not (self._stop.is_set() or until()):
            with suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=0.1)
                stdout(output)
                stderr(errors)
                return process.returncode
        self.stop_processes()
        process.communicate()
        if self._stop.is_set():
            raise Interrupted
        return None

    def listen(self, handler):
        listener = socket.create_server(("127.0.0.1", 0))
        self._listeners.append(listener)

        def accept():
            with suppress(OSError):
                while True:
                    connection, _ = listener.accept()
                    threading.Thread(target=handler, args=(connection,), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return listener.getsockname()[1]

    def stop_processes(self):
        while self._groups:
            with suppress(ProcessLookupError):
                os.killpg(self._groups.pop(), signal.SIGKILL)

    def snapshot(self, layer):
        self._state.rename(self._kept / layer)

    def close(self):
        self.stop_processes()
        for listener in self._listeners:
            listener.close()
        shutil.rmtree(self._root, ignore_errors=True)


class FolderBackend:
    kind = "folders"

    def __init__(self, context):
        self._context, self._kept = context, context.cache / self.kind
        self._kept.mkdir(parents=True, exist_ok=True)

    def identity(self, spec):
        return spec.image

    def start(self, spec):
        if spec.machine:
            raise SandboxError("Folders were asked for a task's own container.")
        return FolderSandbox(self._context, self._kept, spec)

    def install(self, tool):
        folder = self._kept / tool.name
        folder.mkdir()
        env = {"PATH": FolderSandbox.system_path, "TOOL": str(folder)}
        subprocess.run(["sh", "-c", tool.script], cwd=folder, env=env, check=True)

    def has(self, name):
        return (self._kept / name).is_dir()

    def size(self, name):
        return sum(each.lstat().st_size for each in (self._kept / name).rglob("*"))

    def discard(self, name):
        shutil.rmtree(self._kept / name, ignore_errors=True)

    def remove_run(self, run):
        """Its sandboxes lie in the run's own folder, which the caller removes."""
