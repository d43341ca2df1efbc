"""Running the graders on a fresh copy of the prepared workspace, and saying who is to blame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ci_evals.errors import BrokenGrader, SandboxError, ServerError
from ci_evals.gateway.server import SandboxProxy
from ci_evals.graders.judge import Judge
from ci_evals.graders.protocol import AttemptOutput, Grader, GradingContext, Inconclusive, OutOfTime
from ci_evals.graders.registry import Findings, graders_of, run_graders, tools_of
from ci_evals.model.cell import Cell
from ci_evals.model.eval import Verifier
from ci_evals.model.trial import CheckResult
from ci_evals.runner.disk import shortage
from ci_evals.runner.restore import BrokenInstall, WorkspaceEdit, restored
from ci_evals.runner.session import Session
from ci_evals.runner.solution import apply_solution
from ci_evals.runner.world import (
    Access,
    furnish,
    grader_access,
    sandbox_for,
    services_log,
    start_services,
)
from ci_evals.sandbox.protocol import Sandbox, Spec
from ci_evals.workspace.patch import Patch
from ci_evals.workspace.prepare import Prepared
from ci_evals.workspace.services import Services
from ci_evals.workspace.variables import expanded

UNDECIDED = "Grading"
"""The name of the failed check that stands for a grader which reached no verdict."""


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
            findings = _examine(grading, spec, finish)
    except BrokenInstall as error:
        return Findings([CheckResult(name="Reinstalling", passed=False, detail=str(error))])
    findings = _settle(grading, prepared.spec, findings)
    if failures and findings.failed:
        findings.checks.append(CheckResult(name="Reinstalling", passed=False, detail=failures[0]))
    return findings


def check_in_place(grading: Grading, spec: Spec, sandbox: Sandbox) -> Findings:
    findings = _findings(grading, sandbox, graders_of(grading.cell), fresh=False)
    return _settle(grading, spec, findings)


def _unchanged(sandbox: Sandbox) -> None:
    pass


def _examine(
    grading: Grading, spec: Spec, change: WorkspaceEdit, graders: Sequence[Grader] = ()
) -> Findings:
    session, cell = grading.session, grading.cell
    # Starting and removing a sandbox is mostly waiting, so it holds no core.
    with (
        sandbox_for(session, cell, replace(spec, tools=tools_of(cell))) as sandbox,
        session.layers.cores,
    ):
        if spec.machine:
            furnish(sandbox, cell, solved=change is not _unchanged)
        change(sandbox)
        return _findings(grading, sandbox, graders or graders_of(cell))


def _findings(
    grading: Grading, sandbox: Sandbox, graders: Sequence[Grader], *, fresh: bool = True
) -> Findings:
    """Runs graders in a sandbox. In a `fresh` one, the cell's services are started first."""
    session, cell = grading.session, grading.cell
    runs_commands = any(each.runs_commands for each in graders)
    access = grader_access(session, cell, sandbox) if runs_commands else Access({}, SandboxProxy())
    services = Services(sandbox)
    try:
        if fresh and runs_commands:
            start_services(session, cell, services, access)
    except ServerError as error:
        # A service may run the agent's code, so whose fault this is takes a run without the patch.
        return Findings(undecided={graders[-1]: Inconclusive(str(error))})
    # Where a solution shows that the graders work, one failure of an untouched workspace says it
    # all.
    thorough = cell.variant.agent != "noop" or not cell.eval.solution
    findings = run_graders(_room(grading, sandbox, access.env), graders, thorough=thorough)
    findings.blocked_hosts = tuple(sorted(access.proxy.blocked))
    findings.services_log = services_log(session, services)
    passed = not (findings.undecided or findings.failed)
    if not passed and (complaint := shortage(session.context)):
        raise SandboxError(complaint)
    return findings


def _room(grading: Grading, sandbox: Sandbox, env: dict[str, str]) -> GradingContext:
    cell, project = grading.cell, grading.session.project
    if verifier := cell.eval.grader(Verifier):
        env = env | expanded(project, cell.eval, verifier.env)
    timeout, spool = project.settings.timeouts.grader, grading.session.context.folder
    return GradingContext(cell, sandbox, env, timeout, spool, grading.output, grading.judge)


def _settle(grading: Grading, spec: Spec, findings: Findings) -> Findings:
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
        changes: list[WorkspaceEdit] = [_unchanged]
        if cell.eval.solution:
            # The tests may import a file that it is the agent's task to write.
            changes.append(lambda room: apply_solution(session.project, room, cell))
        return any(
            not _examine(Grading(session, cell), spec, each, [grader]).undecided for each in changes
        )

    return session.controls.get((spec.layer, cell.variant, cell.eval, id(grader)), works)
