"""Running the graders on a fresh copy of the prepared workspace, and saying who is to blame."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace

from ci_evals.errors import GraderError, SandboxError, SetupError
from ci_evals.gateway.server import Door
from ci_evals.gateway.tunnel import proxy_environment
from ci_evals.graders.judge import Judge
from ci_evals.graders.protocol import Grader, OutOfTime, Room
from ci_evals.graders.sequence import Findings, graders_of, run_graders, tools_of
from ci_evals.graders.work import Work
from ci_evals.model.cell import Cell
from ci_evals.model.trial import CheckResult
from ci_evals.runner import manifests
from ci_evals.runner.disk import shortage
from ci_evals.runner.install_faults import is_passing_trouble, names_new_host
from ci_evals.runner.lab import Lab
from ci_evals.runner.layers import build_layer, run_setup, workshop
from ci_evals.runner.machine import expanded, furnish
from ci_evals.runner.patch import Patch, apply_patch
from ci_evals.runner.prepare import Prepared
from ci_evals.runner.solution import apply_solution
from ci_evals.runner.spare import Spare
from ci_evals.sandbox.locks import mark_used
from ci_evals.sandbox.protocol import Sandbox, Spec

Change = Callable[[Sandbox], None]


@dataclass(frozen=True)
class Case:
    """One grading. With no work and no judge, it only tries the graders out."""

    lab: Lab
    cell: Cell
    work: Work = field(default_factory=Work)
    judge: Judge | None = None
    spare: Spare | None = None


@dataclass(frozen=True)
class Marks:
    checks: list[CheckResult]
    out_of_time: bool = False
    """Whether `timeouts.grader` is what failed it."""


def check_patch(case: Case, prepared: Prepared, patch: Patch) -> Marks:
    lab, spec = case.lab, prepared.spec
    if case.cell.eval.setup == () or not manifests.touches_manifest(patch.paths):
        return _settle(case, spec, _examine(case, spec, lambda room: apply_patch(room, patch)))
    assert prepared.baseline
    before = prepared.baseline.items.keys()
    after = (before - set(patch.deleted)) | patch.files.keys()
    commands = manifests.reinstall_commands(case.cell, after)

    def reinstall(sandbox: Sandbox) -> None:
        apply_patch(sandbox, patch)
        run_setup(lab, sandbox, commands)

    with _passing_layer(lab) as layer:
        try:
            build_layer(lab, spec, layer, reinstall)
        except SetupError as error:
            if is_passing_trouble(str(error)) and not names_new_host(str(error), patch, prepared):
                raise
            with workshop(lab, spec) as unpatched:
                run_setup(lab, unpatched, manifests.reinstall_commands(case.cell, before))
            return Marks([CheckResult(name="Reinstalling", passed=False, detail=str(error))])
        findings = _examine(case, replace(spec, layer=layer), _unchanged)
    return _settle(case, spec, findings)


def check_in_place(case: Case, spec: Spec, sandbox: Sandbox) -> Marks:
    return _settle(case, spec, _findings(case, sandbox, graders_of(case.cell)))


def _unchanged(sandbox: Sandbox) -> None:
    pass


@contextmanager
def _passing_layer(lab: Lab) -> Iterator[str]:
    layer = secrets.token_hex(16)
    # Listed, so that `prune` finds it if this process is killed.
    mark_used(lab.context, lab.backend.kind, layer)
    try:
        yield layer
    finally:
        with suppress(SandboxError):
            lab.backend.discard(layer)


def _examine(case: Case, spec: Spec, change: Change, graders: Sequence[Grader] = ()) -> Findings:
    lab, cell = case.lab, case.cell
    start = case.spare.start if case.spare else lab.backend.start
    # Starting and removing a sandbox is mostly waiting, so it holds no core.
    with closing(start(replace(spec, tools=tools_of(cell)))) as sandbox, lab.cores:
        if spec.machine:
            furnish(sandbox, cell, solved=change is not _unchanged)
        change(sandbox)
        return _findings(case, sandbox, graders or graders_of(cell))


def _findings(case: Case, sandbox: Sandbox, graders: Sequence[Grader]) -> Findings:
    # Where nothing should pass, one failure says it all, and a build takes long.
    thorough = case.cell.variant.agent != "noop"
    findings = run_graders(_room(case, sandbox), graders, thorough=thorough)
    passed = not findings.undecided and all(check.passed for check in findings.checks)
    if not passed and (complaint := shortage(case.lab.context)):
        raise SandboxError(complaint)
    return findings


def _room(case: Case, sandbox: Sandbox) -> Room:
    eval, context = case.cell.eval, case.lab.context
    env = (
        proxy_environment(sandbox.listen(Door(eval.allow_hosts).serve)) if eval.allow_hosts else {}
    )
    env |= expanded(case.lab.project, eval, eval.verifier.env) if eval.verifier else {}
    timeout = context.settings.timeouts.grader
    return Room(case.cell, sandbox, env, timeout, context.folder, case.work, case.judge)


def _settle(case: Case, spec: Spec, findings: Findings) -> Marks:
    """A grader with no verdict fails the patch only if it can reach one without the patch."""
    checks = list(findings.checks)
    already_failed = not all(check.passed for check in checks)
    for grader, problem in findings.undecided.items():
        if not already_failed and not _works_without_patch(case.lab, case.cell, spec, grader):
            advice = "unpatched too. If the task is to mend that, add a solution/ to show it"
            advice = "with solution/ too" if case.cell.eval.solution else advice
            headline, _, rest = str(problem).partition("\n")
            raise GraderError(f"{headline} (That happens {advice}.)\n{rest}".strip())
        checks.append(CheckResult(name="Grading", passed=False, detail=str(problem)))
    first = next(iter(findings.undecided.values()), None)
    return Marks(checks, not already_failed and isinstance(first, OutOfTime))


def _works_without_patch(lab: Lab, cell: Cell, spec: Spec, grader: Grader) -> bool:
    def works() -> bool:
        changes: list[Change] = [_unchanged]
        if cell.eval.solution:
            # The tests may import a file that it is the agent's task to write.
            changes.append(lambda room: apply_solution(lab.project, room, cell))
        return any(
            not _examine(Case(lab, cell), spec, each, [grader]).undecided for each in changes
        )

    return bool(lab.once.get(("control", spec.layer, cell.variant, cell.eval, id(grader)), works))
