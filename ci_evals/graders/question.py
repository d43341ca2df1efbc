"""The answer to a question about a codebase. The judge's verdict alone sets its score."""

import json

from ci_evals.graders.judge_checks import readable
from ci_evals.graders.protocol import GradingContext
from ci_evals.model.eval import Evidence
from ci_evals.model.trial import CheckResult

SCORES = {"correct": 1.0, "partially_correct": 0.5, "incorrect": 0.0}
_TASK = """decide whether the answer to the question about this codebase is `correct` (right on \
all that matters), `partially_correct` (right in part, or with a real gap) or `incorrect`. A right \
answer would rest on this evidence, in any words: """


def grade(context: GradingContext) -> list[CheckResult]:
    """Has the judge rule on the answer, and measures how much of the evidence it quotes."""
    eval, output = context.cell.eval, context.output
    evidence = eval.grader(Evidence)
    assert evidence and context.judge
    verdict, reason = "incorrect", "There is no answer."
    if output.answer.strip():
        material = {"question": eval.prompt, "answer": output.answer}
        task = _TASK + json.dumps(evidence.model_dump())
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
