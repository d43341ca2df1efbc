"""A scratch folder with a clean environment, and no isolation at all."""

import os
from dataclasses import replace
from pathlib import Path

from ci_evals.sandbox.local import Launch, LocalBackend, search_path
from ci_evals.sandbox.protocol import Spec
from ci_evals.sandbox.supervised import Paths

_FILES_WITH_VENV_PATH = (
    "bin/*",
    "lib/*/site-packages/*.pth",
    "lib/*/site-packages/__editable__*.py",
)


class HostBackend(LocalBackend):
    kind = "host"
    traits = replace(LocalBackend.traits, isolated=False)

    def launch(self, spec: Spec, folder: Path) -> Launch:
        self.copy_state(spec, folder)
        state = folder / "state"
        if spec.layer:
            _relocate(state / "home" / ".venv", (state / "origin").read_bytes(), os.fsencode(state))
        (folder / "tools").mkdir()
        for tool in spec.tools:
            (folder / "tools" / tool.name).symlink_to(self.kept / tool.name / "workspace")
        environment = self.context.environment
        machine_path = tuple(filter(os.path.isabs, environment.get("PATH", "").split(os.pathsep)))
        return self.supervisor, Paths(
            workspace=str(state / "workspace"),
            home=str(state / "home"),
            scratch=str(folder / "scratch"),
            tools=str(folder / "tools"),
            system_path=search_path(environment, machine_path),
        )


def _relocate(venv: Path, old: bytes, new: bytes) -> None:
    """Rewrites the paths in a copy of a virtual environment.

    A virtual environment records where it was made, and each copy lives somewhere else.
    """
    for pattern in _FILES_WITH_VENV_PATH:
        for path in venv.glob(pattern):
            if path.is_file() and not path.is_symlink():
                content = path.read_bytes()
                if old in content and b"\0" not in content:
                    path.write_bytes(content.replace(old, new))
