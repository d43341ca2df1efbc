"""What all of one run's trials share."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ci_evals.config.host import cache_folder
from ci_evals.config.secrets import Scrubber, key_scrubber, secret_scrubber
from ci_evals.errors import SandboxError, UsageError
from ci_evals.gateway.budget import RunBudget
from ci_evals.gateway.gateway import Gateway
from ci_evals.model.cell import Cell
from ci_evals.model.eval import HarborTask
from ci_evals.runner.disk import keep_reserve
from ci_evals.runner.progress import Progress
from ci_evals.sandbox.cache import abandoned_runs, forget_run, run_folder
from ci_evals.sandbox.protocol import Backend, Context
from ci_evals.sandbox.registry import check_kind, open_backend
from ci_evals.store.store import Store
from ci_evals.suite.project import Project
from ci_evals.workspace.harbor import check_variables
from ci_evals.workspace.layers import Layers
from ci_evals.workspace.once import Once
from ci_evals.workspace.prepare import Workspaces

_BACKEND_FILE = "backend"


@dataclass(frozen=True, eq=False)
class Session:
    """What all the trials of one run share: a sandbox backend, the gateway and the store."""

    project: Project
    layers: Layers
    workspaces: Workspaces
    gateway: Gateway
    store: Store
    key_scrubber: Scrubber
    """For patches, where replacing anything but a provider's key could change a grade."""
    secret_scrubber: Scrubber
    controls: Once[bool]
    """Whether a grader reaches a verdict without the agent's changes."""

    @property
    def context(self) -> Context:
        return self.layers.context

    @property
    def backend(self) -> Backend:
        return self.layers.backend


@contextmanager
def open_session(
    project: Project,
    store: Store,
    sandbox: str | None,
    progress: Progress,
    *,
    budget_usd: float | None,
    uses_model: bool,
    more_keys: Iterable[str] = (),
) -> Iterator[Session]:
    """Opens a sandbox backend and a gateway, and clears up after both.

    `more_keys` names variables that hold keys beside the project's own, as those of a base may.
    """
    environment, key_names = project.environment, project.key_names.union(more_keys)
    cache, kind = cache_folder(environment), sandbox or project.settings.sandbox
    check_kind(kind, "--sandbox" if sandbox else "ci-evals.toml: `sandbox`")
    with run_folder(cache) as folder:
        stop = threading.Event()
        context = Context(project.settings, environment, project.root, cache, folder, stop)
        host_will_do = not uses_model and environment.get("GITHUB_ACTIONS") != "true"
        try:
            backend = open_backend(kind, context, host_will_do=host_will_do)
        except BaseException:
            forget_run(folder)
            raise
        (folder / _BACKEND_FILE).write_text(backend.kind)
        if backend.kind == "host":
            why = "Neither Docker nor bubblewrap works here. " if kind == "auto" else ""
            progress.note(f"{why}Using the `host` sandbox: a scratch folder with no isolation.")
        _clear_abandoned(context, backend)
        keep_reserve(context)
        keys, layers = key_scrubber(key_names, environment), Layers(context, backend)
        gateway = Gateway(
            environment, keys, RunBudget(budget_usd), project.settings.retries.requests
        )
        try:
            yield Session(
                project=project,
                layers=layers,
                workspaces=Workspaces(project, layers),
                gateway=gateway,
                store=store,
                key_scrubber=keys,
                secret_scrubber=secret_scrubber(key_names, environment),
                controls=Once(project.settings.retries.trials),
            )
        finally:
            stop.set()
            # If the engine is gone, the folder stays, and the next run clears up.
            with suppress(SandboxError):
                backend.remove_run(folder.name)
                forget_run(folder)


@contextmanager
def scratch_session(
    project: Project, sandbox: str | None, progress: Progress, *, uses_model: bool
) -> Iterator[Session]:
    """A session whose trials are thrown away."""
    budget = project.settings.budget.run_usd
    with TemporaryDirectory() as folder:
        store = Store(Path(folder))
        with open_session(
            project, store, sandbox, progress, budget_usd=budget, uses_model=uses_model
        ) as session:
            yield session


def require_fit(session: Session, cells: Iterable[Cell]) -> None:
    """Raises `UsageError` if a cell can't run in this session's kind of sandbox."""
    for cell in cells:
        if not isinstance(cell.eval, HarborTask):
            continue
        if session.backend.kind in ("bubblewrap", "host"):
            named = session.project.settings.sandbox != "auto"
            fix = 'Set sandbox = "docker" in ci-evals.toml' if named else "Use Docker"
            raise UsageError(
                f"{cell.eval.folder}: defines its own container, so it needs Docker, but the "
                f"sandbox is {session.backend.kind}. {fix}, or select other evals."
            )
        check_variables(session.project, cell.eval)


def _clear_abandoned(context: Context, backend: Backend) -> None:
    for folder in abandoned_runs(context.cache):
        with suppress(SandboxError, OSError):
            marker = folder / _BACKEND_FILE
            kind = marker.read_text() if marker.exists() else "host"
            if kind in (backend.kind, "host", "bubblewrap"):
                backend.remove_run(folder.name)
                forget_run(folder)
