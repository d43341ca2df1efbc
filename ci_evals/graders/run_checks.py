"""`run` checks: a command, and what it must print and exit with."""

from ci_evals.graders.protocol import Inconclusive, OutOfTime, Room
from ci_evals.model.cell import Cell
from ci_evals.model.checks import RunCheck
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.commands import Output

_SHOWN = 300


def _checks(cell: Cell) -> list[RunCheck]:
    return [check for check in cell.eval.checks if isinstance(check, RunCheck)]


def tool() -> None:
    return None


def grade(room: Room) -> list[CheckResult]:
    results: list[CheckResult] = []
    for check in _checks(room.cell):
        # Enough to hold any output that could be right.
        limit = (1 << 20) + 8 * len((check.stdout or "") + (check.stderr or ""))
        stdin = (check.stdin or "").encode()
        output = room.run(check.run, stdin=stdin, timeout=check.timeout, limit=limit)
        if output.code is None and check.timeout is None and all(each.passed for each in results):
            raise OutOfTime(f"`{check.run}`", room.timeout)
        if (program := _absent_program(check, output, room)) and all(e.passed for e in results):
            raise Inconclusive(f"`{check.run}` needs {program}, which the sandbox lacks.")
        problem = _problem(check, output, check.timeout or room.timeout)
        results.append(CheckResult(name=check.run, passed=problem is None, detail=problem or ""))
    return results


def _absent_program(check: RunCheck, output: Output, room: Room) -> str | None:
    """The program that a check runs, if the image lacks it.

    With in-place grading, installing it may have been the task, so that is an ordinary failure.
    """
    program = (check.run.split() or [""])[0]
    if output.code != 127 or check.exit_code == 127 or room.cell.eval.grade == "in-place":
        return None
    said = f"{program}: not found", f"{program}: command not found"
    return (
        program if "/" not in program and any(e.encode() in output.stderr for e in said) else None
    )


def _problem(check: RunCheck, output: Output, timeout: float) -> str | None:
    if output.code is None:
        return f"It took over {timeout:g} s."
    if output.code != check.exit_code:
        explanation = output.explanation(1500)
        return f"It exited with {output.code}, not {check.exit_code}.\n{explanation}".strip()
    streams = ("stdout", check.stdout, output.stdout), ("stderr", check.stderr, output.stderr)
    for name, expected, actual in streams:
        if expected is not None and actual != expected.encode():
            return _difference(name, expected, actual.decode(errors="replace"))
    return None


def _difference(name: str, expected: str, actual: str) -> str:
    pairs = enumerate(zip(expected, actual, strict=False))
    first = next((at for at, (a, b) in pairs if a != b), min(len(expected), len(actual)))
    start = max(0, first - _SHOWN // 2)
    wanted, got = (
        ("…" if start else "") + repr(text[start : start + _SHOWN]) for text in (expected, actual)
    )
    return f"Expected {name} {wanted}, but got {got}."
