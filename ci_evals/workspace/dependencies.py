"""Installing an attempt's dependencies again: the versions that it saw, and what it added.

The versions are recorded, so that a later regrade gets the same.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from shlex import quote

from ci_evals.errors import SetupError
from ci_evals.model.cell import Cell
from ci_evals.model.listing import parents
from ci_evals.sandbox import guest
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.protocol import Sandbox, Spec
from ci_evals.sandbox.transfer import Entry, Scan, put, put_over
from ci_evals.workspace import manifests
from ci_evals.workspace.layers import Layers
from ci_evals.workspace.patch import Patch, apply_patch
from ci_evals.workspace.setup import Setup

Dependencies = dict[str, str]
"""The root's Node manifest and lock file by name, and under `PIP` Python's packages."""

PIP = "pip freeze"
_FREEZE = """[ -x "$HOME/.venv/bin/python3" ] || exit 0
"$HOME/.venv/bin/python3" -I - <<'END'
import importlib.metadata, sysconfig
for each in importlib.metadata.distributions(path=[sysconfig.get_path("purelib")]):
    if not each.read_text("direct_url.json"):
        print(each.metadata["Name"] + "==" + each.version)
END"""
_INSTALL = re.compile(r"\b(npm|pnpm|yarn|pip3?|uv|poetry|bundle)\b[^;&|]* (install|ci|sync)\b")
_MOST_FOLDERS = 20
_HOST = re.compile(rb"://([\w.-]+\.[a-z]+)")
_TRANSIENT_ERROR = re.compile(
    r"ECONN|ENOTFOUND|ETIMEDOUT|EAI_AGAIN|ENOSPC|\bE(429|5\d\d)\b|FETCH_(429|5\d\d)|socket hang up"
    r"|Temporary failure|Could not (fetch|pull)|Max retries exceeded|Retrying \(Retry|No space left"
)


def read_dependencies(sandbox: Sandbox, workspace: Scan) -> Dependencies:
    found = {
        name: workspace.entry(name).content.decode(errors="replace")
        for name in manifests.NODE_FILES
        if name in workspace.items and workspace.items[name].kind == "file"
    }
    return found | python_packages(sandbox)


def python_packages(sandbox: Sandbox) -> Dependencies:
    frozen = require(sandbox, _FREEZE, "Listing Python's packages").stdout.decode(errors="replace")
    return {PIP: "\n".join(sorted(frozen.split()))} if frozen else {}


def parse_dependencies(content: bytes) -> Dependencies:
    known = (*manifests.NODE_FILES, PIP)
    return {name: str(text) for name, text in json.loads(content).items() if name in known}


def with_dependencies(
    layers: Layers, setup: Setup, spec: Spec, present: Dependencies, wanted: Dependencies
) -> Spec:
    """A layer on `spec` that has the `wanted` versions in place of the `present` ones."""
    differing = {name for name in wanted if wanted[name] != present.get(name)}
    if not differing:
        return spec

    def fill(sandbox: Sandbox) -> None:
        if differing - {PIP}:
            files = {name: Entry(text.encode()) for name, text in wanted.items() if name != PIP}
            with _preserving_unlisted_packages(sandbox):
                put_over(sandbox, files)
                setup.run(sandbox, manifests.install_commands(files, lambda n: files[n].content))
        if PIP in differing:
            put(sandbox, sandbox.scratch, {"frozen.txt": Entry(wanted[PIP].encode())})
            install = f"{manifests.PIP_INSTALL} --no-deps -r {quote(sandbox.scratch)}/frozen.txt"
            setup.run(sandbox, [manifests.VENV, install])

    return layers.provide(spec, wanted, fill)


@dataclass(frozen=True)
class _Folder:
    """One folder of a workspace as it is with a patch applied."""

    baseline: Scan
    patch: Patch
    path: str = ""

    @property
    def names(self) -> list[str]:
        paths = (self.baseline.items.keys() - set(self.patch.deleted)) | self.patch.files.keys()
        return [posixpath.basename(each) for each in paths if posixpath.dirname(each) == self.path]

    def read(self, name: str) -> bytes:
        path = posixpath.join(self.path, name)
        return (self.patch.files.get(path) or self.baseline.entry(path)).content

    def has_workspaces(self) -> bool:
        names = self.names
        if "package.json" not in names:
            return False
        return "pnpm-workspace.yaml" in names or manifests.lists_workspaces(self.read)

    def install_commands(self) -> list[str]:
        return manifests.install_commands(self.names, self.read)


def reinstall(
    setup: Setup, sandbox: Sandbox, cell: Cell, baseline: Scan, patch: Patch
) -> list[str]:
    """Applies a patch and installs what its manifests now declare, in any folder.

    A failure at the root raises `SetupError`. One in a subfolder is returned and left to the
    graders, since a manifest there may be only an example or a test's fixture.
    """
    failures = []
    # Before the patch, which may replace a file that was sealed.
    setup.secrets.unseal_files(sandbox)
    with _preserving_unlisted_packages(sandbox):
        apply_patch(sandbox, patch)
        setup.run(sandbox, _root_commands(cell, _Folder(baseline, patch)))
    for folder in _subfolders(baseline, patch)[:_MOST_FOLDERS]:
        commands = [
            f"cd {quote('./' + folder.path)} && {{ {e}; }}" for e in folder.install_commands()
        ]
        try:
            setup.run(sandbox, commands)
        except SetupError as error:
            if is_transient(str(error)):
                raise
            failures.append(str(error))
    return failures


@contextmanager
def _preserving_unlisted_packages(sandbox: Sandbox) -> Iterator[None]:
    """Keeps, through an `npm install` in the block, the packages that the lock file doesn't list.

    Setup puts them there with `--no-save`, `npm link` or a copy, and they are often the very
    product under test. npm would swap them for the registry's, or remove them.
    """
    script = f"{sandbox.scratch}/unlisted.cjs"
    put(sandbox, sandbox.scratch, {"unlisted.cjs": Entry(guest.source("unlisted.cjs").encode())})
    call = f'! command -v node >/dev/null || node {quote(script)} %s "$HOME/.ci-evals-unlisted"'
    require(sandbox, call % "keep", "Setting local packages aside")
    yield
    require(sandbox, call % "restore", "Putting local packages back")


def _root_commands(cell: Cell, root: _Folder) -> list[str]:
    """The installs of the root's manifests, and those among the cell's own setup."""
    stated = [each for each in cell.eval.setup or () if _INSTALL.search(each)]
    # The agent may have had no network with which to bring a lock file up to date.
    lenient = (re.sub(r"\bnpm ci\b", "npm install", each) for each in stated)
    commands = (re.sub(r"--frozen-lockfile\b", "--no-frozen-lockfile", each) for each in lenient)
    # Unlike npm, pip doesn't record in a manifest what an experiment added.
    added = [each for each in cell.variant.setup if manifests.PIP_COMMAND.search(each)]
    return [*root.install_commands(), *manifests.with_venv([*commands, *added])]


def _subfolders(baseline: Scan, patch: Patch) -> list[_Folder]:
    """The folders below the root that have to be installed for a changed manifest."""
    changed = (path for path in patch.files if manifests.touches_manifest([path]))
    found = {}
    for path in sorted(changed):
        owners = (_Folder(baseline, patch, each) for each in ("", *parents(path)[:-1]))
        own = _Folder(baseline, patch, posixpath.dirname(path))
        # pnpm and Yarn install a member from above. npm finds its way up by itself.
        if path.endswith("package.json"):
            above = next((each for each in owners if each.has_workspaces()), None)
            if above and manifests.node_manager(above.names, above.read) != "npm":
                own = above
        found[own.path] = own
    return [folder for path, folder in found.items() if path]


def is_transient(output: str) -> bool:
    """Whether a failed install is worth retrying, since the network or the disk caused it."""
    return bool(_TRANSIENT_ERROR.search(output))


def names_new_host(output: str, patch: Patch, baseline: Scan) -> bool:
    """Whether the install failed on a host that the agent wrote into a manifest."""
    written = b"".join(
        e.content for path, e in patch.files.items() if manifests.is_source_manifest(path)
    )
    paths = filter(manifests.is_source_manifest, baseline.items)
    earlier = b"".join(baseline.entry(path).content for path in paths)
    hosts = set(_HOST.findall(written)) - set(_HOST.findall(earlier))
    return any(host.decode() in output for host in hosts)
