"""Running the graders on a fresh copy of the prepared workspace, and attributing their failures."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ci_evals.errors import BrokenGrader, SandboxError
from ci_evals.graders.judge import Judge
from ci_evals.graders.protocol import AttemptOutput, Grader, GradingContext, Inconclusive, OutOfTime
from ci_evals.graders.registry import Findings, graders_of, run_graders
from ci_evals.model.cell import Cell
from ci_evals.model.eval import Verifier
from ci_evals.model.trial import CheckResult
from ci_evals.runner.disk import shortage
from ci_evals.runner.network import Access
from ci_evals.runner.restore import BrokenInstall, restored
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
from ci_evals.sandbox.protocol import Spec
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

    return session.controls.get((spec.layer, cell.variant, cell.eval, grader), works)
