"""The prepared workspace: set up once, and copied fresh for every attempt and every grading."""

from contextlib import closing
from dataclasses import astuple, dataclass
from shlex import quote

from ci_evals.errors import SetupError, UsageError
from ci_evals.git.checkout import clone
from ci_evals.model.cell import Cell
from ci_evals.model.digest import digest
from ci_evals.model.eval import Checkout
from ci_evals.model.files import blob_id
from ci_evals.runner import manifests
from ci_evals.runner.dependencies import Dependencies, read_dependencies
from ci_evals.runner.lab import Lab
from ci_evals.runner.layers import provide_layer, run_setup
from ci_evals.runner.machine import machine_of
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.protocol import PYTHON_IMAGE, Sandbox, Spec
from ci_evals.sandbox.scan import LEFT_OUT, Scan, TooLarge, scan
from ci_evals.sandbox.transfer import entries, put, put_over, unpack_script
from ci_evals.suite.synced import located
from ci_evals.suite.withheld import withheld_in_checkout

LARGEST_WORKSPACE = 4 << 30

_COMMIT = f"""set -e
rm -rf .git
git init -q --template= . && git symbolic-ref HEAD refs/heads/main
mkdir -p .git/info && printf '%s\\n' {" ".join(map(quote, LEFT_OUT))} >.git/info/exclude
git config user.name agent && git config user.email agent@localhost && git config gc.auto 0
git add -A && git commit -q --allow-empty --no-verify -m 'Initial commit'"""


@dataclass(frozen=True)
class Prepared:
    spec: Spec
    baseline: Scan | None = None
    """None for an eval with a machine of its own, which leaves no patch."""
    dependencies: Dependencies | None = None


def prepare(lab: Lab, cell: Cell) -> Prepared:
    if cell.eval.machine:
        return Prepared(Spec(PYTHON_IMAGE, machine=machine_of(lab.project, cell.eval)))
    spec: Spec = lab.once.get(("spec", cell.variant, cell.eval), lambda: _layer(lab, cell))
    prepared: Prepared = lab.once.get(("prepared", spec.layer), lambda: _inspect(lab, spec))
    return prepared


def _layer(lab: Lab, cell: Cell) -> Spec:
    workspace, stated, checkout = cell.workspace(), cell.eval.setup, cell.eval.checkout
    spec = Spec(cell.image or manifests.default_image(workspace), root=cell.eval.root)
    if stated is None and (shared := manifests.shared_install(workspace)):
        spec = _shared_layer(lab, spec, shared)
    own = manifests.install_commands(workspace) if stated is None else manifests.with_venv(stated)
    commands = [*own, *manifests.with_venv(cell.variant.setup)]

    def fill(sandbox: Sandbox) -> None:
        if checkout:
            _unpack_checkout(lab, sandbox, checkout)
        put(sandbox, sandbox.workspace, entries(workspace))
        run_setup(lab, sandbox, commands)
        require(sandbox, _COMMIT, "Making the workspace a git repository")

    return provide_layer(
        lab, spec, [dict(workspace), checkout and astuple(checkout), commands, _COMMIT], fill
    )


def _unpack_checkout(lab: Lab, sandbox: Sandbox, checkout: Checkout) -> None:
    url, context = located(checkout.repo, lab.project.root), lab.context
    try:
        found = clone(url, checkout.ref, ".", context.cache, context.environment)
    except UsageError as problem:
        raise SetupError(str(problem)) from None
    content = found.archive(without=withheld_in_checkout(found.files(".")))
    require(
        sandbox, unpack_script(sandbox, sandbox.workspace), "Copying the repository", stdin=content
    )


def _shared_layer(lab: Lab, spec: Spec, shared: manifests.Shared) -> Spec:
    files = {name: blob_id(entry.content) for name, entry in shared.files.items()}

    def fill(sandbox: Sandbox) -> None:
        put_over(sandbox, shared.files)
        run_setup(lab, sandbox, shared.commands, shared_as=digest(files))

    return provide_layer(lab, spec, [files, shared.commands], fill)


def _inspect(lab: Lab, spec: Spec) -> Prepared:
    with closing(lab.backend.start(spec)) as sandbox:
        try:
            baseline = scan(sandbox, lab.context.folder, LARGEST_WORKSPACE)
        except TooLarge as size:
            raise SetupError(f"The workspace holds {size}. Trim it with `exclude`.") from None
        return Prepared(spec, baseline, read_dependencies(sandbox, baseline))
