"""Restoring a workspace as an attempt left it, grading that, and attributing the failures."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ci_evals.errors import BrokenGrader, GraderError, SandboxError, SetupError
from ci_evals.graders.judge import Judge
from ci_evals.graders.protocol import AttemptOutput, Grader, GradingContext, Inconclusive, OutOfTime
from ci_evals.graders.registry import Findings, graders_of, run_graders
from ci_evals.model.cell import Cell
from ci_evals.model.eval import Verifier
from ci_evals.model.trial import CheckResult
from ci_evals.runner.disk import shortage
from ci_evals.runner.network import Access
from ci_evals.runner.session import Session
from ci_evals.runner.solution import apply_solution
from ci_evals.runner.stage import (
    Role,
    ServiceFailure,
    Stage,
    WorkspaceEdit,
    for_graders,
    open_stage,
)
from ci_evals.sandbox.cache import mark_used
from ci_evals.sandbox.protocol import Sandbox, Spec
from ci_evals.store.compression import decompress
from ci_evals.store.layout import DEPENDENCIES_FILE, PATCH_FILE
from ci_evals.workspace import manifests
from ci_evals.workspace.dependencies import (
    is_transient,
    names_new_host,
    parse_dependencies,
    reinstall,
    with_dependencies,
)
from ci_evals.workspace.patch import Patch, apply_patch, decode_patch
from ci_evals.workspace.prepare import Prepared
from ci_evals.workspace.services import Services
from ci_evals.workspace.variables import expanded

UNDECIDED = "Grading"
"""The name of the failed check that stands for a grader which reached no verdict."""
AttemptFiles = Callable[[str], bytes | None]
"""Gives one of an attempt's files by its name, or None if it has no such file."""


@dataclass(frozen=True)
class Grading:
    """One attempt to grade. With no output and no judge, it only tries the graders out."""

    session: Session
    cell: Cell
    output: AttemptOutput = field(default_factory=AttemptOutput)
    judge: Judge | None = None


def check_patch(grading: Grading, prepared: Prepared, patch: Patch) -> Findings:
    """Grades a patch in a fresh copy of the workspace."""
    try:
        with restored(grading.session, grading.cell, prepared, patch) as (spec, finish, failures):
            findings = _grade_in_fresh_sandbox(grading, spec, finish, graders_of(grading.cell))
    except BrokenInstall as error:
        return Findings([CheckResult(name="Reinstalling", passed=False, detail=str(error))])
    findings = _resolve_undecided(grading, prepared.spec, findings)
    if failures and findings.failed:
        findings.checks.append(CheckResult(name="Reinstalling", passed=False, detail=failures[0]))
    return findings


def check_in_place(grading: Grading, stage: Stage) -> Findings:
    """Grades in the sandbox that the agent worked in."""
    session, cell, graders = grading.session, grading.cell, graders_of(grading.cell)
    if any(each.runs_commands for each in graders):
        stage = for_graders(stage, cell)
    else:
        stage = replace(stage, access=Access(), services=Services(stage.sandbox))
    findings = _findings(grading, stage, graders)
    return _resolve_undecided(grading, session.workspaces.prepare(cell).spec, findings)


def _grade_in_fresh_sandbox(
    grading: Grading,
    spec: Spec,
    edit: WorkspaceEdit | None,
    graders: Sequence[Grader],
    *,
    with_solution: bool = False,
) -> Findings:
    """Runs graders in a fresh sandbox of `spec`, after `edit`."""
    role: Role = "grader" if any(each.runs_commands for each in graders) else "reader"
    try:
        with open_stage(
            grading.session, grading.cell, role, spec=spec, edit=edit, with_solution=with_solution
        ) as stage:
            return _findings(grading, stage, graders)
    except ServiceFailure as error:
        # A service may run the agent's code, so whose fault this is takes a run without the patch.
        return Findings(undecided={graders[-1]: Inconclusive(str(error))})


def _findings(grading: Grading, stage: Stage, graders: Sequence[Grader]) -> Findings:
    session, cell, env = grading.session, grading.cell, stage.access.env
    if verifier := cell.eval.grader(Verifier):
        env = env | expanded(session.project, cell.eval, verifier.env)
    timeout, spool = session.project.settings.timeouts.grader, session.context.folder
    context = GradingContext(
        cell, stage.sandbox, env, timeout, spool, grading.output, grading.judge
    )
    # Where a solution shows that the graders work, one failure without it is proof enough.
    thorough = cell.variant.agent != "noop" or not cell.eval.solution
    findings = run_graders(context, graders, thorough=thorough)
    findings.blocked_hosts, findings.services_log = stage.blocked_hosts, stage.services_log()
    passed = not (findings.undecided or findings.failed)
    if not passed and (complaint := shortage(session.context)):
        raise SandboxError(complaint)
    return findings


def _resolve_undecided(grading: Grading, spec: Spec, findings: Findings) -> Findings:
    """Turns each grader that reached no verdict into a failed check, or into an error.

    A grader with no verdict fails the patch only if it can reach one without the patch.
    """
    checks = list(findings.checks)
    already_failed = bool(findings.failed)
    for grader, problem in findings.undecided.items():
        if not already_failed and not _works_without_patch(
            grading.session, grading.cell, spec, grader
        ):
            advice = "unpatched too. If the task is to mend that, add a solution/ to show it"
            advice = "with solution/ too" if grading.cell.eval.solution else advice
            headline, _, rest = str(problem).partition("\n")
            raise BrokenGrader(f"{headline} (That happens {advice}.)\n{rest}".strip())
        checks.append(CheckResult(name=UNDECIDED, passed=False, detail=str(problem)))
    first = next(iter(findings.undecided.values()), None)
    out_of_time = not already_failed and isinstance(first, OutOfTime)
    return replace(findings, checks=checks, undecided={}, out_of_time=out_of_time)


def _works_without_patch(session: Session, cell: Cell, spec: Spec, grader: Grader) -> bool:
    def works() -> bool:
        grading = Grading(session, cell)
        if not _grade_in_fresh_sandbox(grading, spec, None, [grader]).undecided:
            return True
        # The tests may import a file that it is the agent's task to write.
        solve = partial(apply_solution, session.project, cell)
        return bool(cell.eval.solution) and not (
            _grade_in_fresh_sandbox(grading, spec, solve, [grader], with_solution=True).undecided
        )

    return session.working_graders.get((spec.layer, cell.variant, cell.eval, grader), works)


class BrokenInstall(Exception):
    """The workspace can be installed without the agent's changes, and not with them."""


def work_of(session: Session, cell: Cell, files: AttemptFiles) -> tuple[Prepared, Patch]:
    """The prepared workspace with the versions that an attempt saw, and the attempt's patch."""
    prepared = session.workspaces.prepare(cell)
    patch = Patch()
    if cell.eval.keeps == "patch":
        if (stored := files(PATCH_FILE)) is None:
            raise GraderError(f"{PATCH_FILE} is missing. Restore it from git, or use --force.")
        patch = decode_patch(stored)
    prepared = _with_recorded_dependencies(session, cell, prepared, files)
    return prepared, patch.mapped(session.secrets_of(cell).unseal)


@contextmanager
def restored(
    session: Session, cell: Cell, prepared: Prepared, patch: Patch
) -> Iterator[tuple[Spec, WorkspaceEdit, list[str]]]:
    """Gives a spec, the edit that a sandbox of it still needs, and failed installs of subfolders.

    If the patch changes a manifest, that is installed in a layer which lasts for the block. Raises
    `BrokenInstall` if the patch makes that install fail.
    """
    spec, baseline, layers = prepared.spec, prepared.baseline, session.layers
    if cell.eval.setup == () or not manifests.touches_manifest(patch.paths):
        yield spec, lambda sandbox: apply_patch(sandbox, patch), []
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
        yield replace(spec, layer=layer), lambda _: None, failures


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
