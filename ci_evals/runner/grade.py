"""From an attempt to its grade. A new attempt and a regrade take this same path."""

import time
from collections.abc import Callable

from ci_evals.agents.calls import normalised_calls
from ci_evals.agents.registry import agent_of
from ci_evals.analysis.statistics import mean
from ci_evals.errors import BrokenGrader, GraderError, SandboxError
from ci_evals.graders.judge import Judge
from ci_evals.graders.protocol import AttemptOutput
from ci_evals.graders.registry import Findings, tools_of
from ci_evals.model.cell import Cell
from ci_evals.model.checks import SkillCheck
from ci_evals.model.eval import Rubric
from ci_evals.model.trial import Attempt, Grade, Status, new_id, now, spend_cost, total
from ci_evals.runner.clean_room import (
    AttemptFiles,
    Grading,
    check_in_place,
    check_patch,
    unpacked,
    work_of,
)
from ci_evals.runner.session import Session
from ci_evals.runner.stage import Stage
from ci_evals.store.layout import (
    DIFF_FILE,
    TRAJECTORY_FILE,
    TRANSCRIPT_FILE,
)

_LONGEST_DETAIL = 3000
_NOT_RUN_AGAIN = (
    "Its sandbox is gone, and it is not run again, since that would give bad work a second draw. "
    "Mend the grader, or use --force."
)
_LONGEST_LOG = 20_000
_MOST_CHECKS = 500


def grade_attempt(
    session: Session,
    cell: Cell,
    attempt: Attempt,
    files: AttemptFiles,
    fingerprint: str,
    *,
    judged: bool = True,
) -> Grade:
    """Grades an attempt from its files, in a clean room.

    Unless `judged`, the judge is not asked, and its checks pass.
    """

    def find(judge: Judge | None) -> Findings:
        if attempt.pruned:
            raise GraderError("Its files were pruned, so it can't be graded again. Use --force.")
        grading = Grading(session, cell, _output_of(cell, attempt, files), judge)
        session.layers.provide_tools(tools_of(cell))
        return check_patch(grading, *work_of(session, cell, files))

    return _grade(session, cell, fingerprint, find, judged=judged)


def grade_in_place(
    stage: Stage,
    cell: Cell,
    attempt: Attempt,
    files: AttemptFiles,
    fingerprint: str,
    *,
    judged: bool = True,
) -> Grade:
    """Grades an attempt in the stage that its agent worked in."""

    def find(judge: Judge | None) -> Findings:
        output = _output_of(cell, attempt, files)
        return check_in_place(Grading(stage.session, cell, output, judge), stage)

    return _grade(stage.session, cell, fingerprint, find, judged=judged)


def _grade(
    session: Session,
    cell: Cell,
    fingerprint: str,
    find: Callable[[Judge | None], Findings],
    *,
    judged: bool,
) -> Grade:
    """Calls `find`, and makes a scrubbed grade of its findings or of its error."""
    started, judging = time.monotonic(), cell.judge if judged else None
    judge = Judge(session.gateway, judging, session.context.stop) if judging else None
    status: Status
    broken = False
    try:
        findings = find(judge)
    except (GraderError, SandboxError) as error:
        findings, status, reason = Findings([]), "error", str(error)
        broken = isinstance(error, BrokenGrader)
        if cell.eval.grade == "in-place":
            reason += f"\n{_NOT_RUN_AGAIN}"
    else:
        failed = findings.failed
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
        score=_share_held(cell, findings) if status != "error" else None,
        graded_at=now(),
        duration_s=round(time.monotonic() - started, 3),
        hit_timeout=session.project.settings.timeouts.grader if findings.out_of_time else None,
        broken_grader=broken,
        failed_commands=len(findings.failed) > findings.failed_reading,
        blocked_hosts=tuple(map(clean, findings.blocked_hosts)),
        services_log=findings.services_log.decode(errors="replace")[-_LONGEST_LOG:],
        judge_spend=spend,
        judge_cost_usd=total(costs),
    )


def _share_held(cell: Cell, findings: Findings) -> float | None:
    """For an eval with a rubric, the share of its statements that held."""
    if not cell.eval.grader(Rubric):
        return None
    loading = {each.name for each in cell.eval.checks if isinstance(each, SkillCheck)}
    return mean(float(each.passed) for each in findings.checks if each.name not in loading)


def _output_of(cell: Cell, attempt: Attempt, files: AttemptFiles) -> AttemptOutput:
    transcript = unpacked(files, TRANSCRIPT_FILE) or b""
    reading = agent_of(cell.variant).read(transcript)
    diff = files(DIFF_FILE) if cell.judge else None
    return AttemptOutput(
        answer=attempt.answer,
        calls=normalised_calls(reading, cell),
        turns=attempt.turns,
        thoughts=sum(bool(step.reasoning) for step in reading.steps),
        transcript=transcript,
        trajectory=unpacked(files, TRAJECTORY_FILE) or b"",
        diff=diff.decode(errors="replace") if diff else "",
        by_agent=not cell.variant.applies_solution,
    )
