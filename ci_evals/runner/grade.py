"""From a stored attempt to its grade. A new attempt and a regrade take this same path."""

import time
from collections.abc import Callable
from dataclasses import replace

from ci_evals.agents.registry import agent_of
from ci_evals.errors import GraderError, SandboxError
from ci_evals.graders.judge import Judge
from ci_evals.graders.protocol import AttemptOutput
from ci_evals.graders.registry import Findings, tools_of
from ci_evals.model.cell import Cell
from ci_evals.model.eval import Question
from ci_evals.model.trial import Attempt, Grade, Status, new_id, now, spend_cost, total
from ci_evals.runner.clean_room import Grading, check_in_place, check_patch
from ci_evals.runner.session import Session
from ci_evals.sandbox.protocol import Sandbox
from ci_evals.store.compression import decompress
from ci_evals.store.layout import DEPENDENCIES_FILE, DIFF_FILE, PATCH_FILE, TRANSCRIPT_FILE
from ci_evals.workspace.dependencies import parse_dependencies, with_dependencies
from ci_evals.workspace.patch import Patch, decode_patch
from ci_evals.workspace.prepare import Prepared

_LONGEST_DETAIL = 3000
_MOST_CHECKS = 500


def grade_stored(session: Session, cell: Cell, attempt: Attempt, fingerprint: str) -> Grade:
    """Grades an attempt from what the store holds of it, in a clean room."""

    def find(grading: Grading) -> Findings:
        prepared = session.workspaces.prepare(cell)
        patch = Patch() if isinstance(cell.eval, Question) else _patch(session, attempt)
        session.layers.provide_tools(tools_of(cell))
        return check_patch(grading, _as_the_attempt_saw(session, prepared, attempt), patch)

    return _grade(session, cell, attempt, fingerprint, find)


def _patch(session: Session, attempt: Attempt) -> Patch:
    stored = session.store.read(attempt, PATCH_FILE)
    if stored is None:
        raise GraderError(f"{PATCH_FILE} is missing. Restore it from git, or use --force.")
    return decode_patch(stored)


def grade_in_place(
    session: Session, cell: Cell, attempt: Attempt, fingerprint: str, sandbox: Sandbox
) -> Grade:
    spec = session.workspaces.prepare(cell).spec
    return _grade(
        session, cell, attempt, fingerprint, lambda grading: check_in_place(grading, spec, sandbox)
    )


def _grade(
    session: Session,
    cell: Cell,
    attempt: Attempt,
    fingerprint: str,
    find: Callable[[Grading], Findings],
) -> Grade:
    """Calls `find`, and makes a scrubbed grade of its findings or of its error."""
    started, judging = time.monotonic(), cell.judge
    judge = Judge(session.gateway, judging, session.context.stop) if judging else None
    status: Status
    try:
        findings = find(Grading(session, cell, _output_of(session, cell, attempt), judge))
    except (GraderError, SandboxError) as error:
        findings, status, reason = Findings([]), "error", str(error)
    else:
        failed = [check for check in findings.checks if not check.passed]
        status = "failed" if failed else "passed"
        reason = ": ".join(filter(None, [failed[0].name, failed[0].detail])) if failed else ""
    checks = findings.checks
    if len(checks) > _MOST_CHECKS:
        checks = sorted(checks, key=lambda check: check.passed)[:_MOST_CHECKS]
    spend = judge.close() if judge else ()
    costs = [
        spend_cost(each, judging.model, judging.pricing) if judging and each.complete else None
        for each in spend
    ]

    def clean(text: str) -> str:
        return session.secret_scrubber.text(text)[:_LONGEST_DETAIL]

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
        hit_timeout=session.project.settings.timeouts.grader if findings.out_of_time else None,
        judge_spend=spend,
        judge_cost_usd=total(costs),
    )


def _output_of(session: Session, cell: Cell, attempt: Attempt) -> AttemptOutput:
    transcript = _unpacked(session, attempt, TRANSCRIPT_FILE) or b""
    steps = agent_of(cell.variant).read(transcript).steps
    diff = session.store.read(attempt, DIFF_FILE) if cell.judge else None
    return AttemptOutput(
        answer=attempt.answer,
        calls=[call for step in steps for call in step.calls],
        turns=attempt.turns,
        thoughts=sum(bool(step.reasoning) for step in steps),
        transcript=transcript,
        diff=diff.decode(errors="replace") if diff else "",
        by_agent=not cell.variant.applies_solution,
    )


def _as_the_attempt_saw(session: Session, prepared: Prepared, attempt: Attempt) -> Prepared:
    stored = _unpacked(session, attempt, DEPENDENCIES_FILE)
    if stored is None:
        return prepared
    try:
        wanted = parse_dependencies(stored)
    except (ValueError, AttributeError, RecursionError):
        raise GraderError(f"{DEPENDENCIES_FILE} is damaged. Restore it from git.") from None
    spec = with_dependencies(session.layers, prepared.spec, prepared.dependencies or {}, wanted)
    return replace(prepared, spec=spec)


def _unpacked(session: Session, attempt: Attempt, name: str) -> bytes | None:
    stored = session.store.read(attempt, name)
    try:
        return None if stored is None else decompress(stored)
    except ValueError as error:
        raise GraderError(
            f"{name} of the trial {attempt.id} is damaged ({error}). Restore it from git."
        ) from None
