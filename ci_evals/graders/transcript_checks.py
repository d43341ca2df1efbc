"""Checks on what the agent ran and said: `ran`, `not_ran`, `first_ran` and `answer`."""

import re

from ci_evals.graders.protocol import Room
from ci_evals.graders.work import Work
from ci_evals.model.cell import Cell
from ci_evals.model.checks import AnswerCheck, FirstRanCheck, NotRanCheck, RanCheck
from ci_evals.model.trial import CheckResult

_Check = RanCheck | NotRanCheck | FirstRanCheck | AnswerCheck
_SHOWN = 300


def applies(cell: Cell) -> bool:
    return any(isinstance(check, _Check) for check in cell.eval.checks)


def tool() -> None:
    return None


def grade(room: Room) -> list[CheckResult]:
    results = []
    for check in (each for each in room.cell.eval.checks if isinstance(each, _Check)):
        ((key, pattern),) = check.model_dump().items()
        name = f"{key} /{pattern}/"
        if key != "answer" and not room.work.by_agent:
            results.append(CheckResult(name=name, passed=True, detail="Skipped for a solution."))
        else:
            problem = _problem(key, re.compile(pattern, re.MULTILINE), room.work)
            results.append(CheckResult(name=name, passed=problem is None, detail=problem or ""))
    return results


def _problem(key: str, pattern: re.Pattern[str], work: Work) -> str | None:
    matching = [each for each in work.commands if pattern.search(each)]
    if key == "answer":
        return None if pattern.search(work.answer) else f"The answer was {work.answer[:_SHOWN]!r}."
    if key == "ran":
        return None if matching else f"None of the agent's {len(work.commands)} commands matches."
    if key == "not_ran":
        return f"The agent ran {matching[0][:_SHOWN]!r}." if matching else None
    if not work.commands:
        return "The agent ran no command."
    first = work.commands[0]
    return None if pattern.search(first) else f"The agent first ran {first[:_SHOWN]!r}."
