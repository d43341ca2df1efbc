"""Running the graders on a fresh copy of the prepared workspace, and saying who is to blame."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace

from ci_evals.errors import GraderError, SandboxError, SetupError
from ci_evals.gateway.server import SandboxProxy
from ci_evals.gateway.tunnel import proxy_environment
from ci_evals.graders.judge import Judge
from ci_evals.graders.protocol import AttemptOutput, Grader, OutOfTime, Room
from ci_evals.graders.registry import Findings, graders_of, run_graders, tools_of
from ci_evals.model.cell import Cell
from ci_evals.model.eval import HarborTask
from ci_evals.model.trial import CheckResult
from ci_evals.runner.disk import shortage
from ci_evals.runner.session import Session
from ci_evals.runner.solution import apply_solution
from ci_evals.sandbox.cache import mark_used
from ci_evals.sandbox.protocol import Sandbox, Spec
from ci_evals.workspace import manifests
from ci_evals.workspace.harbor import expanded, furnish
from ci_evals.workspace.install_faults import is_passing_trouble, names_new_host
from ci_evals.workspace.patch import Patch, apply_patch
from ci_evals.workspace.prepare import Prepared

WorkspaceEdit = Callable[[Sandbox], None]


@dataclass(frozen=True)
class Grading:
    """One attempt to grade. With no output and no judge, it only tries the graders out."""

    session: Session
    cell: Cell
    output: AttemptOutput = field(default_factory=AttemptOutput)
    judge: Judge | None = None


def check_patch(grading: Grading, prepared: Prepared, patch: Patch) -> Findings:
    """Grades a patch in a fresh copy of the workspace.

    If the patch changes a manifest, its dependencies are installed first, in a layer that lasts for
    this grading. A failed install fails the trial only if it works without the patch.
    """
    session, spec = grading.session, prepared.spec
    if grading.cell.eval.setup == () or not manifests.touches_manifest(patch.paths):
        return _settle(
            grading, spec, _examine(grading, spec, lambda room: apply_patch(room, patch))
        )
    assert prepared.baseline
    before = prepared.baseline.items.keys()
    after = (before - set(patch.deleted)) | patch.files.keys()
    commands = manifests.reinstall_commands(grading.cell, after)

    def reinstall(sandbox: Sandbox) -> None:
        apply_patch(sandbox, patch)
        session.layers.run_setup(sandbox, commands)

    with _passing_layer(session) as layer:
        try:
            session.layers.build(spec, layer, reinstall)
        except SetupError as error:
            if is_passing_trouble(str(error)) and not names_new_host(str(error), patch, prepared):
                raise
            with session.layers.build_sandbox(spec) as unpatched:
                session.layers.run_setup(
                    unpatched, manifests.reinstall_commands(grading.cell, before)
                )
            return Findings([CheckResult(name="Reinstalling", passed=False, detail=str(error))])
        findings = _examine(grading, replace(spec, layer=layer), _unchanged)
    return _settle(grading, spec, findings)


def check_in_place(grading: Grading, spec: Spec, sandbox: Sandbox) -> Findings:
    return _settle(grading, spec, _findings(grading, sandbox, graders_of(grading.cell)))


def _unchanged(sandbox: Sandbox) -> None:
    pass


@contextmanager
def _passing_layer(session: Session) -> Iterator[str]:
    layer = secrets.token_hex(16)
    # Listed, so that `prune` finds it if this process is killed.
    mark_used(session.context, session.backend.kind, layer)
    try:
        yield layer
    finally:
        with suppress(SandboxError):
            session.backend.discard(layer)


def _examine(
    grading: Grading, spec: Spec, change: WorkspaceEdit, graders: Sequence[Grader] = ()
) -> Findings:
    session, cell = grading.session, grading.cell
    start = session.backend.start
    # Starting and removing a sandbox is mostly waiting, so it holds no core.
    with closing(start(replace(spec, tools=tools_of(cell)))) as sandbox, session.layers.cores:
        if spec.machine:
            furnish(sandbox, cell, solved=change is not _unchanged)
        change(sandbox)
        return _findings(grading, sandbox, graders or graders_of(cell))


def _findings(grading: Grading, sandbox: Sandbox, graders: Sequence[Grader]) -> Findings:
    # Where nothing should pass, one failure says it all, and a build takes long.
    thorough = grading.cell.variant.agent != "noop"
    findings = run_graders(_room(grading, sandbox), graders, thorough=thorough)
    passed = not findings.undecided and all(check.passed for check in findings.checks)
    if not passed and (complaint := shortage(grading.session.context)):
        raise SandboxError(complaint)
    return findings


def _room(grading: Grading, sandbox: Sandbox) -> Room:
    eval, context = grading.cell.eval, grading.session.context
    env = (
        proxy_environment(sandbox.listen(SandboxProxy(eval.allow_hosts).serve))
        if eval.allow_hosts
        else {}
    )
    if isinstance(eval, HarborTask):
        env |= expanded(grading.session.project, eval, eval.verifier.env)
    timeout = context.settings.timeouts.grader
    return Room(grading.cell, sandbox, env, timeout, context.folder, grading.output, grading.judge)


def _settle(grading: Grading, spec: Spec, findings: Findings) -> Findings:
    """Turns each grader that reached no verdict into a failed check, or into an error.

    A grader with no verdict fails the patch only if it can reach one without the patch.
    """
    checks = list(findings.checks)
    already_failed = not all(check.passed for check in checks)
    for grader, problem in findings.undecided.items():
        if not already_failed and not _works_without_patch(
            grading.session, grading.cell, spec, grader
        ):
            advice = "unpatched too. If the task is to mend that, add a solution/ to show it"
            advice = "with solution/ too" if grading.cell.eval.solution else advice
            headline, _, rest = str(problem).partition("\n")
            raise GraderError(f"{headline} (That happens {advice}.)\n{rest}".strip())
        checks.append(CheckResult(name="Grading", passed=False, detail=str(problem)))
    first = next(iter(findings.undecided.values()), None)
    return Findings(checks, out_of_time=not already_failed and isinstance(first, OutOfTime))


def _works_without_patch(session: Session, cell: Cell, spec: Spec, grader: Grader) -> bool:
    def works() -> bool:
        changes: list[WorkspaceEdit] = [_unchanged]
        if cell.eval.solution:
            # The tests may import a file that it is the agent's task to write.
            changes.append(lambda room: apply_solution(session.project, room, cell))
        return any(
            not _examine(Grading(session, cell), spec, each, [grader]).undecided for each in changes
        )

    return session.controls.get((spec.layer, cell.variant, cell.eval, id(grader)), works)
