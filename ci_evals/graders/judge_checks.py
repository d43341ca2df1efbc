"""What the judge decides: `judge` checks, and the answer to a question about a codebase."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ci_evals.errors import GraderError
from ci_evals.graders.judge import Ruling
from ci_evals.graders.protocol import GradingContext
from ci_evals.model.checks import JudgeCheck
from ci_evals.model.eval import Evidence, Rubric
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.transfer import Scan, TooLarge, scanned

_LARGEST_WORKSPACE = 4 << 30
_RESULT_SHOWN = 1000
SCORES = {"correct": 1.0, "partially_correct": 0.5, "incorrect": 0.0}
_QUESTION = """decide whether the answer to the question about this codebase is `correct` \
(right on all that matters), `partially_correct` (right in part, or with a real gap) or \
`incorrect`. A right answer would rest on this evidence, in any words: """


def grade_statements(context: GradingContext) -> list[CheckResult]:
    checks = [check for check in context.cell.eval.checks if isinstance(check, JudgeCheck)]
    with readable(context) as workspace:
        rulings = [rule_on_work(context, check.judge, workspace) for check in checks]
    return [
        CheckResult(
            name=check.name or check.judge,
            passed=ruling.verdict == "pass",
            detail=ruling.reason,
            required=check.required,
        )
        for check, ruling in zip(checks, rulings, strict=True)
    ]


@contextmanager
def readable(context: GradingContext) -> Iterator[Scan]:
    with ExitStack() as stack:
        try:
            workspace = stack.enter_context(
                scanned(context.sandbox, context.spool, _LARGEST_WORKSPACE)
            )
        except TooLarge as size:
            raise GraderError(f"The judge can't read a workspace of {size}.") from None
        yield workspace


def rule_on_work(context: GradingContext, criterion: str, workspace: Scan | None) -> Ruling:
    """Asks the judge whether a criterion holds of the workspace or, with none, the transcript."""
    if context.judge is None:
        return Ruling("pass", 1, "Not judged: this run only tries the tests out.")
    material = {"prompt": context.cell.eval.prompt, "final_answer": context.output.answer}
    if workspace:
        material["diff"] = context.output.diff
    else:
        material["transcript"] = context.output.transcript.decode(errors="replace")
    subject = "the workspace as the agent left it" if workspace else "the agent's transcript"
    task = f"decide whether this holds of {subject}: {criterion}"
    if rubric := context.cell.eval.grader(Rubric):
        # Its statements are as often about what the agent said or did as about what it left.
        calls = (
            e.described() | {"result": (e.result or "")[:_RESULT_SHOWN]}
            for e in context.output.calls
        )
        material["tool_calls"] = "\n".join(json.dumps(each, ensure_ascii=False) for each in calls)
        task = f"decide whether this holds of the agent's answer, calls and files: {criterion}"
        if rubric.expected:
            task += f"\n\nJudge that alone. As background, a good result is: {rubric.expected}"
    return context.judge.rule(task, material, workspace)


def grade_question(context: GradingContext) -> list[CheckResult]:
    """Grades the answer to a question. The verdict alone sets the score, not the coverage."""
    eval, output = context.cell.eval, context.output
    evidence = eval.grader(Evidence)
    assert evidence and context.judge
    verdict, reason = "incorrect", "There is no answer."
    if output.answer.strip():
        material = {"question": eval.prompt, "answer": output.answer}
        task = _QUESTION + json.dumps(evidence.model_dump())
        with readable(context) as codebase:
            ruling = context.judge.rule(task, material, codebase, list(SCORES))
        verdict, reason = ruling.verdict, ruling.reason
    answer = output.answer.lower()
    coverage = {
        f"{name.removeprefix('required_')}_coverage": sum(e.lower() in answer for e in wanted)
        / len(wanted)
        for name, wanted in evidence
        if wanted
    }
    result = CheckResult(
        name=verdict,
        passed=verdict == "correct",
        detail=reason,
        score=SCORES[verdict],
        metrics=coverage | {"shell_commands": len(output.commands)},
    )
    return [result]
