"""From a stored attempt to its grade. A new attempt and a regrade take this same path."""

import time
from collections.abc import Callable
from dataclasses import replace

from ci_evals.agents.registry import agent_of
from ci_evals.errors import GraderError, SandboxError
from ci_evals.graders.judge import Judge
from ci_evals.graders.question import grade_answer
from ci_evals.graders.sequence import tools_of
from ci_evals.graders.work import Action, Work
from ci_evals.model.cell import Cell
from ci_evals.model.trial import Attempt, Grade, Status, new_id, now, spend_cost, total
from ci_evals.runner.clean_room import Case, Marks, check_in_place, check_patch
from ci_evals.runner.dependencies import parse_dependencies, with_dependencies
from ci_evals.runner.lab import Lab
from ci_evals.runner.layers import provide_tools
from ci_evals.runner.patch import decode_patch
from ci_evals.runner.prepare import Prepared, prepare
from ci_evals.runner.spare import Spare
from ci_evals.sandbox.protocol import Sandbox
from ci_evals.store.compression import decompress
from ci_evals.store.layout import DEPENDENCIES_FILE, DIFF_FILE, PATCH_FILE, TRANSCRIPT_FILE

_LONGEST_DETAIL = 3000
_MOST_CHECKS = 500


def grade_stored(
    lab: Lab, cell: Cell, attempt: Attempt, fingerprint: str, spare: Spare | None = None
) -> Grade:
    def checks(case: Case) -> Marks:
        prepared = prepare(lab, cell)
        if cell.eval.evidence and case.judge:
            return Marks([grade_answer(case.judge, cell.eval, case.work, prepared.baseline)])
        stored = lab.store.attachment(attempt, PATCH_FILE)
        if stored is None:
            raise GraderError(f"{PATCH_FILE} is missing. Restore it from git, or use --force.")
        patch = decode_patch(stored.read_bytes())
        provide_tools(lab, tools_of(cell))
        as_it_was = _as_the_attempt_saw(lab, prepared, attempt)
        return check_patch(replace(case, spare=spare), as_it_was, patch)

    return _grade(lab, cell, attempt, fingerprint, checks)


def grade_in_place(
    lab: Lab, cell: Cell, attempt: Attempt, fingerprint: str, sandbox: Sandbox
) -> Grade:
    spec = prepare(lab, cell).spec
    return _grade(lab, cell, attempt, fingerprint, lambda case: check_in_place(case, spec, sandbox))


def _grade(
    lab: Lab,
    cell: Cell,
    attempt: Attempt,
    fingerprint: str,
    find: Callable[[Case], Marks],
) -> Grade:
    started, judging = time.monotonic(), cell.judge
    judge = Judge(lab.gateway, judging, lab.context.stop) if judging else None
    status: Status
    try:
        marks = find(Case(lab, cell, _work(lab, cell, attempt), judge))
    except (GraderError, SandboxError) as error:
        marks, status, reason = Marks([]), "error", str(error)
    else:
        failed = [check for check in marks.checks if not check.passed]
        status = "failed" if failed else "passed"
        reason = ": ".join(filter(None, [failed[0].name, failed[0].detail])) if failed else ""
    checks = marks.checks
    if len(checks) > _MOST_CHECKS:
        checks = sorted(checks, key=lambda check: check.passed)[:_MOST_CHECKS]
    spend = judge.close() if judge else ()
    costs = [
        spend_cost(each, judging.model, judging.pricing) if judging and each.complete else None
        for each in spend
    ]

    def clean(text: str) -> str:
        return lab.secrets.text(text)[:_LONGEST_DETAIL]

    return Grade(
        id=new_id(),
        fingerprint=fingerprint,
        status=status,
        reason=clean(reason),
        checks=tuple(
            check.model_copy(update={"name": clean(check.name), "detail": clean(check.detail)})
            for check in checks
        ),
        graded_at=now(),
        duration_s=round(time.monotonic() - started, 3),
        hit_timeout=lab.context.settings.timeouts.grader if marks.out_of_time else None,
        judge_spend=spend,
        judge_cost_usd=total(costs),
    )


def _work(lab: Lab, cell: Cell, attempt: Attempt) -> Work:
    transcript = _unpacked(lab, attempt, TRANSCRIPT_FILE) or b""
    steps = agent_of(cell.variant).read(transcript).steps
    diff = lab.store.attachment(attempt, DIFF_FILE) if cell.judge else None
    return Work(
        answer=attempt.answer,
        actions=[Action(c.name, c.arguments, c.command) for step in steps for c in step.calls],
        turns=attempt.turns,
        thoughts=sum(bool(step.reasoning) for step in steps),
        transcript=transcript,
        diff=diff.read_bytes().decode(errors="replace") if diff else "",
        by_agent=attempt.agent != "reference",
    )


def _as_the_attempt_saw(lab: Lab, prepared: Prepared, attempt: Attempt) -> Prepared:
    stored = _unpacked(lab, attempt, DEPENDENCIES_FILE)
    if stored is None:
        return prepared
    try:
        wanted = parse_dependencies(stored)
    except (ValueError, AttributeError, RecursionError):
        raise GraderError(f"{DEPENDENCIES_FILE} is damaged. Restore it from git.") from None
    spec = with_dependencies(lab, prepared.spec, prepared.dependencies or {}, wanted)
    return replace(prepared, spec=spec)


def _unpacked(lab: Lab, attempt: Attempt, name: str) -> bytes | None:
    path = lab.store.attachment(attempt, name)
    try:
        return decompress(path.read_bytes()) if path else None
    except ValueError as error:
        raise GraderError(f"{path} is damaged ({error}). Restore it from git.") from None
