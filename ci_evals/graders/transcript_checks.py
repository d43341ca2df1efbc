"""Checks on what the agent ran and said: `ran`, `not_ran`, `first_ran` and `answer`."""

from typing import assert_never

from ci_evals.graders.patterns import Searcher
from ci_evals.graders.protocol import AttemptOutput, GradingContext
from ci_evals.model.checks import (
    CHECK_KINDS,
    AnswerCheck,
    FirstRanCheck,
    NotRanCheck,
    RanCheck,
    TranscriptCheck,
    TypedStatement,
)
from ci_evals.model.trial import CheckResult

_SHOWN = 300


def grade(context: GradingContext) -> list[CheckResult]:
    results, searcher = [], Searcher(context.timeout)
    for check in (each for each in context.cell.eval.checks if isinstance(each, TranscriptCheck)):
        name = next(f"{k} /{getattr(check, k)}/" for k in CHECK_KINDS if hasattr(check, k))
        if isinstance(check, AnswerCheck) or context.output.by_agent:
            results.append(check.result(name, _problem(check, context.output, searcher)))
        else:
            results.append(check.skipped(name, "Skipped for a solution."))
    return results


def _problem(check: TranscriptCheck, output: AttemptOutput, searcher: Searcher) -> str | None:
    """Why the check fails, or None if it passes."""
    commands = output.commands

    def matching(pattern: str, texts: list[str]) -> list[str]:
        return [each for each in texts if searcher.find(pattern, each) is not None]

    match check:
        case TypedStatement(answer=pattern):
            subject, _, body = output.answer.strip().partition("\n\n")
            parts = {"full": output.answer, "subject": subject.partition("\n")[0], "body": body}
            holds = bool(matching(pattern, [parts[check.scope]])) != check.absent
            return None if holds else f"The answer was {output.answer[:_SHOWN]!r}."
        case AnswerCheck(answer=pattern):
            found = matching(pattern, [output.answer])
            return None if found else f"The answer was {output.answer[:_SHOWN]!r}."
        case RanCheck(ran=pattern):
            found = matching(pattern, commands)
            return None if found else f"None of the agent's {len(commands)} commands matches."
        case NotRanCheck(not_ran=pattern):
            found = matching(pattern, commands)
            return f"The agent ran {found[0][:_SHOWN]!r}." if found else None
        case FirstRanCheck(first_ran=pattern):
            if not commands:
                return "The agent ran no command."
            found = matching(pattern, commands[:1])
            return None if found else f"The agent first ran {commands[0][:_SHOWN]!r}."
        case _:
            assert_never(check)
