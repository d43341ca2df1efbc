"""`judge` checks: a sentence about the work, which the judge holds true or not."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ci_evals.errors import GraderError
from ci_evals.graders.judge import Ruling
from ci_evals.graders.protocol import Room
from ci_evals.model.checks import JudgeCheck
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.scan import Scan, TooLarge, scanned

_LARGEST_WORKSPACE = 4 << 30


def tool() -> None:
    return None


def grade(room: Room) -> list[CheckResult]:
    criteria = [check.judge for check in room.cell.eval.checks if isinstance(check, JudgeCheck)]
    with readable(room) as workspace:
        rulings = [rule_on_work(room, criterion, workspace) for criterion in criteria]
    return [
        CheckResult(name=criterion, passed=ruling.verdict == "pass", detail=ruling.reason)
        for criterion, ruling in zip(criteria, rulings, strict=True)
    ]


@contextmanager
def readable(room: Room) -> Iterator[Scan]:
    with ExitStack() as stack:
        try:
            workspace = stack.enter_context(scanned(room.sandbox, room.spool, _LARGEST_WORKSPACE))
        except TooLarge as size:
            raise GraderError(f"The judge can't read a workspace of {size}.") from None
        yield workspace


def rule_on_work(room: Room, criterion: str, workspace: Scan | None) -> Ruling:
    """Asks the judge whether a criterion holds of the workspace or, with none, the transcript."""
    if room.judge is None:
        return Ruling("pass", 1, "Not judged: this run only tries the tests out.")
    material = {"prompt": room.cell.eval.prompt, "final_answer": room.output.answer}
    if workspace:
        material["diff"] = room.output.diff
    else:
        material["transcript"] = room.output.transcript.decode(errors="replace")
    subject = "the workspace as the agent left it" if workspace else "the agent's transcript"
    return room.judge.rule(
        f"decide whether this holds of {subject}: {criterion}", material, workspace
    )
