"""Every grader of a cell, in the order in which they run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import assert_never

from ci_evals.errors import UsageError
from ci_evals.graders import (
    call_checks,
    file_checks,
    judge_checks,
    pytest,
    question,
    reward,
    run_checks,
    scripts,
    transcript_checks,
    vitest,
)
from ci_evals.graders.protocol import Grader, Inconclusive, Room
from ci_evals.model.cell import Cell
from ci_evals.model.checks import CallCheck, Check, FileCheck, JudgeCheck, RunCheck, TranscriptCheck
from ci_evals.model.eval import (
    PYTEST_FILE,
    TEST_FILES,
    VITEST_FILES,
    HarborTask,
    Question,
)
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.protocol import Tool
from ci_evals.sandbox.transfer import entries, put_over

_BEFORE_HIDDEN_FILES: tuple[Grader, ...] = (
    transcript_checks,
    call_checks,
    file_checks,
    judge_checks,
    question,
    reward,
)
_TESTS: tuple[Grader, ...] = (vitest, pytest)
_AFTER_TESTS: tuple[Grader, ...] = (scripts, run_checks)


ON_THE_HOST: tuple[Grader, ...] = (
    transcript_checks,
    call_checks,
    file_checks,
    judge_checks,
    question,
)
"""The graders that run no command of the eval's, and so need no network and no service."""


@dataclass
class Findings:
    """What the graders found in one grading."""

    checks: list[CheckResult] = field(default_factory=list)
    undecided: dict[Grader, Inconclusive] = field(default_factory=dict)
    """The graders that reached no verdict, each with its complaint."""
    out_of_time: bool = False
    """Whether `timeouts.grader` is what failed the trial."""
    blocked_hosts: tuple[str, ...] = ()
    services_log: bytes = b""

    @property
    def failed(self) -> list[CheckResult]:
        """The results that fail the trial."""
        return [each for each in self.checks if each.fails]


def graders_of(cell: Cell) -> list[Grader]:
    """The graders that a cell needs, in the order in which they run."""
    eval = cell.eval
    if isinstance(eval, Question):
        return [question]
    needed = [_grader_for(check) for check in eval.checks]
    if isinstance(eval, HarborTask):
        needed.append(reward)
    if any(name in eval.hidden for name in VITEST_FILES):
        needed.append(vitest)
    if PYTEST_FILE in eval.hidden:
        needed.append(pytest)
    if cell.variant.scripts:
        needed.append(scripts)
    # A grader that has no place in the order raises here, instead of being passed over.
    return sorted(set(needed), key=(*_BEFORE_HIDDEN_FILES, *_TESTS, *_AFTER_TESTS).index)


def _grader_for(check: Check) -> Grader:
    if isinstance(check, RunCheck):
        return run_checks
    if isinstance(check, FileCheck):
        return file_checks
    if isinstance(check, JudgeCheck):
        return judge_checks
    if isinstance(check, TranscriptCheck):
        return transcript_checks
    if isinstance(check, CallCheck):
        return call_checks
    assert_never(check)


def tools_of(cell: Cell) -> tuple[Tool, ...]:
    return tuple(tool for grader in graders_of(cell) if (tool := grader.tool()))


def check_gradable(cell: Cell) -> None:
    required = any(each.required for each in cell.eval.checks)
    if graders_of(cell if required else Cell(cell.variant, replace(cell.eval, checks=()))):
        return
    if cell.eval.checks:
        raise UsageError(
            f"{cell.eval.folder}: every check has `required = false`, so nothing could fail. "
            "Take that key off one of them."
        )
    for name in TEST_FILES:
        if misnamed := [path for path in cell.eval.workspace if path.lower() == name.lower()]:
            raise UsageError(
                f"{cell.eval.folder}/{misnamed[0]}: rename it to {name}; the case matters."
            )
    raise UsageError(
        f"{cell.eval.folder}: has no grader, so nothing could fail. Add EVAL.ts, EVAL.py, or "
        "[[checks]] in eval.toml."
    )


def run_graders(room: Room, graders: Sequence[Grader], *, thorough: bool = True) -> Findings:
    """Runs graders in their phases, adding the hidden files when the tests are due.

    Unless `thorough`, it stops at the first grader that fails.
    """
    findings = Findings()

    def run(phase: Sequence[Grader]) -> None:
        for grader in (each for each in phase if each in graders):
            if not thorough and findings.failed:
                return
            try:
                findings.checks += grader.grade(room)
            except Inconclusive as problem:
                findings.undecided[grader] = problem

    run(_BEFORE_HIDDEN_FILES)
    # A Harbor task's tests have a place of their own, outside the workspace.
    hidden = {} if isinstance(room.cell.eval, HarborTask) else room.cell.eval.hidden
    put_over(room.sandbox, entries(hidden))
    if any(each in graders for each in (*_TESTS, run_checks)):
        room.put_trajectory()
    run(_TESTS)
    if any(each in graders for each in _AFTER_TESTS):
        # A build would type-check the test files, against a test runner that it doesn't have.
        put_over(room.sandbox, {}, [name for name in TEST_FILES if name in hidden])
        run(_AFTER_TESTS)
    return findings
