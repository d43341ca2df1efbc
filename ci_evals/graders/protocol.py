"""What a grader is. Each is a module with these three functions."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ci_evals.graders.judge import Judge
from ci_evals.graders.work import Work
from ci_evals.model.cell import Cell
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.commands import Output, run
from ci_evals.sandbox.protocol import Sandbox, Tool


class Inconclusive(Exception):
    """The grader reached no verdict. Whether the patch is to blame takes a run without it."""


class OutOfTime(Inconclusive):
    """It hit `timeouts.grader`, so another limit may give another grade."""

    def __init__(self, what: str, limit: float) -> None:
        super().__init__(f"{what} took over {limit:g} s.")


@dataclass(frozen=True)
class Room:
    """A workspace with the agent's changes, and no agent."""

    cell: Cell
    sandbox: Sandbox
    env: Mapping[str, str]
    timeout: float
    spool: Path
    """A folder on the host for temporary files."""
    work: Work
    judge: Judge | None

    def run(
        self,
        script: str,
        env: Mapping[str, str] | None = None,
        *,
        stdin: bytes = b"",
        timeout: float | None = None,
        limit: int = 1 << 20,
    ) -> Output:
        return run(
            self.sandbox,
            script,
            timeout=timeout or self.timeout,
            env={**self.env, **(env or {})},
            stdin=stdin,
            limit=limit,
        )


class Grader(Protocol):
    def applies(self, cell: Cell) -> bool: ...

    def tool(self) -> Tool | None: ...

    def grade(self, room: Room) -> list[CheckResult]: ...
