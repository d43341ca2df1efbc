"""Checks on what the agent ran and said: `ran`, `not_ran`, `first_ran` and `answer`."""

from typing import assert_never

from ci_evals.graders.patterns import Searcher
from ci_evals.graders.protocol import AttemptOutput, Room
from ci_evals.model.checks import AnswerCheck, FirstRanCheck, NotRanCheck, RanCheck, TranscriptCheck
from ci_evals.model.trial import CheckResult

_SHOWN = 300


def tool() -> None:
    return None


def grade(room: Room) -> list[CheckResult]:
    results, searcher = [], Searcher(room.timeout)
    for check in (each for each in room.cell.eval.checks if isinstance(each, TranscriptCheck)):
        ((key, pattern),) = check.model_dump().items()
        name = f"{key} /{pattern}/"
        if not isinstance(check, AnswerCheck) and not room.output.by_agent:
            results.append(
                CheckResult(name=name, passed=True, detail="Skipped for a solution.", skipped=True)
            )
        else:
            problem = _problem(check, room.output, searcher)
            results.append(CheckResult(name=name, passed=problem is None, detail=problem or ""))
    return results


def _problem(check: TranscriptCheck, output: AttemptOutput, searcher: Searcher) -> str | None:
    """Why the check fails, or None if it passes."""
    commands = output.commands

    def matching(pattern: str, texts: list[str]) -> list[str]:
        return [each for each in texts if searcher.find(pattern, each) is not None]

    match check:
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
