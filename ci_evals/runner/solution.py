"""An eval's solution as a control: does the grader work on a workspace known to be right?"""

import socket
import time

from ci_evals.agents import reference
from ci_evals.agents.protocol import Task
from ci_evals.model.cell import Cell
from ci_evals.sandbox.commands import Capture
from ci_evals.sandbox.protocol import Sandbox


def apply_solution(sandbox: Sandbox, cell: Cell) -> None:
    deadline = time.monotonic() + cell.variant.limits.timeout
    task = Task(
        variant=cell.variant,
        prompt=cell.eval.prompt,
        number=1,
        sandbox=sandbox,
        tool="",
        api_url="",
        api_key="",
        connect=socket.socket,
        transcript=Capture(),
        stderr=Capture(),
        until=lambda: time.monotonic() > deadline,
        solution=cell.eval.solution,
    )
    reference.run(task)
