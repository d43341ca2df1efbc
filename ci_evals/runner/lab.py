"""What all of one run's trials share."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

from ci_evals.config.cache import cache_folder
from ci_evals.config.cores import core_count
from ci_evals.config.scrubbing import Scrubber, key_scrubber, secret_scrubber
from ci_evals.errors import SandboxError, UsageError
from ci_evals.gateway.budget import Budget
from ci_evals.gateway.gateway import Gateway
from ci_evals.model.cell import Cell
from ci_evals.runner.disk import keep_reserve
from ci_evals.runner.machine import check_variables
from ci_evals.runner.progress import Progress
from ci_evals.sandbox.folders import abandoned_runs, forget_run, run_folder
from ci_evals.sandbox.protocol import Backend, Context
from ci_evals.sandbox.registry import check_kind, open_backend
from ci_evals.store.store import Store
from ci_evals.suite.project import Project

Value = TypeVar("Value")

_BACKEND_FILE = "backend"
_TRIES = 2


class Once(Generic[Value]):
    """Works each value out once, however many threads ask. A failure gets one more try."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._values: dict[Hashable, Value] = {}
        self._failures: dict[Hashable, list[SandboxError]] = {}

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._locks.setdefault(key, threading.Lock()):
            failures = self._failures.setdefault(key, [])
            if len(failures) >= _TRIES:
                raise type(failures[-1])(str(failures[-1]))
            if key not in self._values:
                try:
                    self._values[key] = make()
                except SandboxError as failure:
                    failures.append(failure)
                    raise
            return self._values[key]


@dataclass(frozen=True, eq=False)
class Lab:
    project: Project
    context: Context
    backend: Backend
    gateway: Gateway
    store: Store
    keys: Scrubber
    """For patches, where replacing anything but a provider's key could change a grade."""
    secrets: Scrubber
    once: Once[Any] = field(default_factory=Once)
    cores: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(core_count()))
    """Held while installing or grading, so that trials which wait on a model can be many."""


@contextmanager
def open_lab(
    project: Project,
    store: Store,
    sandbox: str | None,
    progress: Progress,
    *,
    budget_usd: float | None,
    uses_model: bool,
) -> Iterator[Lab]:
    environment, providers = project.environment, project.providers.values()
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
            why = "Neither Docker nor bubblewrap works here. " * (kind == "auto")
            progress.note(f"{why}Using the `host` sandbox: a scratch folder with no isolation.")
        _clear_abandoned(context, backend)
        keep_reserve(context)
        keys, secrets = (
            key_scrubber(providers, environment),
            secret_scrubber(providers, environment),
        )
        gateway = Gateway(environment, keys, Budget(budget_usd), project.settings.retries.requests)
        try:
            yield Lab(project, context, backend, gateway, store, keys, secrets)
        finally:
            stop.set()
            # If the engine is gone, the folder stays, and the next run clears up.
            with suppress(SandboxError):
                backend.remove_run(folder.name)
                forget_run(folder)


@contextmanager
def scratch_lab(
    project: Project, sandbox: str | None, progress: Progress, *, uses_model: bool
) -> Iterator[Lab]:
    """For trials that are not stored."""
    budget = project.settings.budget.run_usd
    with TemporaryDirectory() as folder:
        store = Store(Path(folder))
        with open_lab(
            project, store, sandbox, progress, budget_usd=budget, uses_model=uses_model
        ) as lab:
            yield lab


def require_fit(lab: Lab, cells: Iterable[Cell]) -> None:
    for cell in cells:
        if cell.eval.machine and lab.backend.kind in ("bubblewrap", "host"):
            named = lab.project.settings.sandbox != "auto"
            fix = 'Set sandbox = "docker" in ci-evals.toml' if named else "Use Docker"
            raise UsageError(
                f"{cell.eval.folder}: defines its own container, so it needs Docker, but the "
                f"sandbox is {lab.backend.kind}. {fix}, or select other evals."
            )
        check_variables(lab.project, cell.eval)


def _clear_abandoned(context: Context, backend: Backend) -> None:
    for folder in abandoned_runs(context.cache):
        with suppress(SandboxError, OSError):
            marker = folder / _BACKEND_FILE
            kind = marker.read_text() if marker.exists() else "host"
            if kind in (backend.kind, "host", "bubblewrap"):
                backend.remove_run(folder.name)
                forget_run(folder)
