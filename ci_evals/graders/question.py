"""The answer to a question about a codebase. The judge's verdict alone sets its score."""

import json

from ci_evals.graders.judge import Judge
from ci_evals.graders.work import Work
from ci_evals.model.eval import Eval
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.scan import Scan

SCORES = {"correct": 1.0, "partially_correct": 0.5, "incorrect": 0.0}
_TASK = """decide whether the answer to the question about this codebase is `correct` (right on \
all that matters), `partially_correct` (right in part, or with a real gap) or `incorrect`. A right \
answer would rest on this evidence, in any words: """


def grade_answer(judge: Judge, eval: Eval, work: Work, codebase: Scan | None) -> CheckResult:
    assert eval.evidence
    verdict, reason = "incorrect", "There is no answer."
    if work.answer.strip():
        material = {"question": eval.prompt, "answer": work.answer}
        task = _TASK + json.dumps(eval.evidence.model_dump())
        ruling = judge.rule(task, material, codebase, list(SCORES))
        verdict, reason = ruling.verdict, ruling.reason
    answer = work.answer.lower()
    coverage = {
        f"{name.removeprefix('required_')}_coverage": sum(e.lower() in answer for e in wanted)
        / len(wanted)
        for name, wanted in eval.evidence
        if wanted
    }
    return CheckResult(
        name=verdict,
        passed=verdict == "correct",
        detail=reason,
        score=SCORES[verdict],
        metrics=coverage | {"shell_commands": len(work.commands)},
    )
