"""The versions that an attempt saw, recorded so that a later regrade gets the same."""

import json
from shlex import quote

from ci_evals.sandbox.commands import require
from ci_evals.sandbox.protocol import Sandbox, Spec
from ci_evals.sandbox.scan import Scan
from ci_evals.sandbox.transfer import Entry, put, put_over
from ci_evals.workspace import manifests
from ci_evals.workspace.layers import Layers
from ci_evals.workspace.reinstall import preserving_unlisted_packages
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
            with preserving_unlisted_packages(sandbox):
                put_over(sandbox, files)
                setup.run(sandbox, manifests.install_commands(files, lambda n: files[n].content))
        if PIP in differing:
            put(sandbox, sandbox.scratch, {"frozen.txt": Entry(wanted[PIP].encode())})
            install = f"{manifests.PIP_INSTALL} --no-deps -r {quote(sandbox.scratch)}/frozen.txt"
            setup.run(sandbox, [manifests.VENV, install])

    return layers.provide(spec, wanted, fill)
