"""What the bubblewrap and host backends share: layers and tools are folders in the cache."""

import json
import os
import secrets
import shutil
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from stat import S_ISDIR

from ci_evals.errors import SandboxError
from ci_evals.sandbox import guest
from ci_evals.sandbox.cache import copy_tree, kept_downloads, remove_tree
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.environment import (
    CERTIFICATES_FILE,
    SYSTEM_PATH,
    base_environment,
    certificates,
    network_environment,
)
from ci_evals.sandbox.protocol import BackendTraits, Context, Sandbox, Spec, Tool
from ci_evals.sandbox.supervised import Paths, SupervisedSandbox

_CONTENTS = "contents.json"
STATE = ("workspace", "home")
Launch = tuple[Callable[[int], Sequence[str]], Paths]


class LocalBackend(ABC):
    kind: str
    traits = BackendTraits(runs_images=False, whole_disk=False, needs_cleanup=False)

    def __init__(self, context: Context) -> None:
        self.context = context
        self.kept = context.cache / self.kind
        self.kept.mkdir(parents=True, exist_ok=True)

    @abstractmethod
    def launch(self, spec: Spec, folder: Path) -> Launch:
        """Fills `folder`, and gives the supervisor's command line for a control socket."""

    def identity(self, spec: Spec) -> str:
        return self._identity

    def start(self, spec: Spec) -> Sandbox:
        if spec.machine:
            raise SandboxError("This eval defines its own container, so it needs Docker.")
        try:
            return self._start(spec)
        except OSError as error:
            raise SandboxError(f"Could not start a {self.kind} sandbox: {error}.") from None

    def install(self, tool: Tool) -> None:
        with closing(self.start(Spec(tool.image, building=True))) as sandbox:
            timeout = self.context.settings.timeouts.setup
            env = {"TOOL": sandbox.workspace}
            with kept_downloads(self.context, sandbox, tool.name):
                require(sandbox, tool.script, f"Installing {tool.name}", timeout=timeout, env=env)
            sandbox.snapshot(tool.name)

    def has(self, name: str) -> bool:
        """Whether it is there with all its files, some of which a cleaner of caches may take."""
        folder = self.kept / name
        try:
            sizes = json.loads((folder / _CONTENTS).read_bytes())
            return all(os.lstat(f"{folder}/{path}").st_size == size for path, size in sizes.items())
        except (OSError, ValueError):
            return False

    def size(self, name: str) -> int:
        return sum(_file_sizes(self.kept / name).values())

    def discard(self, name: str) -> None:
        if (self.kept / name).is_dir():
            # Moved first, so that half a layer is never taken for a whole one.
            remove_tree(
                (self.kept / name).rename(self.context.folder / f"discarded-{secrets.token_hex(4)}")
            )

    def remove_run(self, run: str) -> None:  # noqa: B027
        """Does nothing: a supervisor ends with its host, and the caller has the files."""

    def supervisor(self, control: int) -> list[str]:
        return [str(_python()), "-I", "-S", "-c", guest.source("supervisor.py"), str(control)]

    def copy_state(self, spec: Spec, folder: Path) -> None:
        if spec.layer:
            copy_tree(self.kept / spec.layer, folder / "state")
        else:
            for name in STATE:
                (folder / "state" / name).mkdir(parents=True)

    def _start(self, spec: Spec) -> Sandbox:
        folder = Path(tempfile.mkdtemp(dir=self.context.folder))
        for name in ("scratch", "tmp"):
            (folder / name).mkdir()
        command, paths = self.launch(spec, folder)
        env = base_environment(paths.home, paths.system_path, "root" if spec.root else "agent")
        if not self.traits.isolated:
            env["TMPDIR"] = str(folder / "tmp")
        if spec.building:
            (folder / "scratch" / CERTIFICATES_FILE).write_bytes(self._certificates)
            bundle = f"{paths.scratch}/{CERTIFICATES_FILE}" if self._certificates else None
            env |= network_environment(self.context.environment, bundle)
        return SupervisedSandbox(command, paths, env, folder, self._keep, self.context.stop)

    def _keep(self, folder: Path, layer: str) -> None:
        try:
            (folder / "state" / "origin").write_text(str(folder / "state"))
            (folder / "state" / _CONTENTS).write_text(json.dumps(_file_sizes(folder / "state")))
            # What is there already is damaged, or it would not have been built again.
            self.discard(layer)
            (folder / "state").rename(self.kept / layer)
        except OSError as error:
            raise SandboxError(f"Could not keep the prepared workspace: {error}.") from None

    @cached_property
    def _identity(self) -> str:
        programs = toolchain(self.context.environment)
        return " ".join(f"{each}@{each.stat().st_mtime_ns}" for each in programs)

    @cached_property
    def _certificates(self) -> bytes:
        return certificates(self.context.environment)


def _file_sizes(folder: Path) -> dict[str, int]:
    """The size of each file and link below a folder, by its path from there."""
    paths = (
        f"{at}/{name}" for at, folders, files in os.walk(folder) for name in (*folders, *files)
    )
    found = ((path, os.lstat(path)) for path in paths)
    skip = len(str(folder)) + 1
    return {path[skip:]: info.st_size for path, info in found if not S_ISDIR(info.st_mode)}


def _python() -> Path:
    """The interpreter behind this virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def toolchain(environment: Mapping[str, str]) -> list[Path]:
    """The machine's own Node and Python, which local sandboxes use."""
    node = shutil.which("node", path=environment.get("PATH"))
    return [*([Path(node).resolve()] if node else []), _python()]


def search_path(environment: Mapping[str, str], also: tuple[str, ...] = ()) -> str:
    own = [str(each.parent) for each in toolchain(environment)]
    first = [each for each in own if each not in SYSTEM_PATH]
    return os.pathsep.join(dict.fromkeys([*first, *also, *SYSTEM_PATH]))
