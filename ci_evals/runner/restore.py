"""A workspace as an attempt left it: its dependencies, its patch, and what the patch installs."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from ci_evals.errors import GraderError, SandboxError, SetupError
from ci_evals.model.cell import Cell
from ci_evals.runner.session import Session
from ci_evals.runner.stage import WorkspaceEdit
from ci_evals.sandbox.cache import mark_used
from ci_evals.sandbox.protocol import Sandbox, Spec
from ci_evals.store.compression import decompress
from ci_evals.store.layout import DEPENDENCIES_FILE, PATCH_FILE
from ci_evals.workspace import manifests
from ci_evals.workspace.dependencies import parse_dependencies, with_dependencies
from ci_evals.workspace.patch import Patch, apply_patch, decode_patch
from ci_evals.workspace.prepare import Prepared
from ci_evals.workspace.reinstall import is_transient, names_new_host, reinstall

AttemptFiles = Callable[[str], bytes | None]
"""Gives one of an attempt's files by its name, or None if it has no such file."""


class BrokenInstall(Exception):
    """The workspace can be installed without the agent's changes, and not with them."""


class Restored(NamedTuple):
    """A spec and a last edit, which together give a sandbox with an attempt's changes."""

    spec: Spec
    finish: WorkspaceEdit
    """What is still to be done in a sandbox that is started from `spec`."""
    failures: list[str]
    """The installs in subfolders that failed."""


def work_of(session: Session, cell: Cell, files: AttemptFiles) -> tuple[Prepared, Patch]:
    """The prepared workspace with the versions that an attempt saw, and the attempt's patch."""
    prepared = session.workspaces.prepare(cell)
    patch = _patch(files) if cell.eval.keeps == "patch" else Patch()
    prepared = _with_recorded_dependencies(session, cell, prepared, files)
    return prepared, patch.mapped(session.secrets_of(cell).unseal)


@contextmanager
def restored(session: Session, cell: Cell, prepared: Prepared, patch: Patch) -> Iterator[Restored]:
    """Makes a patch ready to apply.

    If it changes a manifest, that is installed in a layer which lasts for the block. Raises
    `BrokenInstall` if the patch makes that install fail.
    """
    spec, baseline, layers = prepared.spec, prepared.baseline, session.layers
    if cell.eval.setup == () or not manifests.touches_manifest(patch.paths):
        yield Restored(spec, lambda sandbox: apply_patch(sandbox, patch), [])
        return
    assert baseline
    setup, failures = layers.setup_of(cell.world), []

    def fill(sandbox: Sandbox) -> None:
        failures.extend(reinstall(setup, sandbox, cell, baseline, patch))

    with _temporary_layer(session) as layer:
        try:
            layers.build(spec, layer, fill)
        except SetupError as error:
            if is_transient(str(error)) and not names_new_host(str(error), patch, baseline):
                raise
            with layers.build_sandbox(spec) as unpatched:
                reinstall(setup, unpatched, cell, baseline, Patch())
            raise BrokenInstall(str(error)) from None
        yield Restored(replace(spec, layer=layer), lambda _: None, failures)


def unpacked(files: AttemptFiles, name: str) -> bytes | None:
    stored = files(name)
    try:
        return None if stored is None else decompress(stored)
    except ValueError as error:
        raise GraderError(f"{name} is damaged ({error}). Restore it from git.") from None


@contextmanager
def _temporary_layer(session: Session) -> Iterator[str]:
    layer = secrets.token_hex(16)
    # Listed, so that `prune` finds it if this process is killed.
    mark_used(session.context, session.backend.kind, layer)
    try:
        yield layer
    finally:
        with suppress(SandboxError):
            session.backend.discard(layer)


def _patch(files: AttemptFiles) -> Patch:
    stored = files(PATCH_FILE)
    if stored is None:
        raise GraderError(f"{PATCH_FILE} is missing. Restore it from git, or use --force.")
    return decode_patch(stored)


def _with_recorded_dependencies(
    session: Session, cell: Cell, prepared: Prepared, files: AttemptFiles
) -> Prepared:
    stored = unpacked(files, DEPENDENCIES_FILE)
    if stored is None:
        return prepared
    try:
        wanted = parse_dependencies(stored)
    except (ValueError, AttributeError, RecursionError):
        raise GraderError(f"{DEPENDENCIES_FILE} is damaged. Restore it from git.") from None
    setup = session.layers.setup_of(cell.world)
    spec = with_dependencies(
        session.layers, setup, prepared.spec, prepared.dependencies or {}, wanted
    )
    return replace(prepared, spec=spec)
