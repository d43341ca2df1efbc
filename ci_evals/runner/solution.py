"""An eval's solution: for the agent `reference`, and as a control for a grader."""

import socket
import time
from dataclasses import replace

from ci_evals.agents import reference
from ci_evals.agents.protocol import Task
from ci_evals.model.cell import Cell
from ci_evals.model.eval import Eval
from ci_evals.sandbox.commands import Capture
from ci_evals.sandbox.protocol import Sandbox
from ci_evals.suite.project import Project
from ci_evals.workspace.variables import expanded


def apply_solution(project: Project, cell: Cell, sandbox: Sandbox) -> None:
    """Does in a sandbox what the agent `reference` would."""
    deadline = time.monotonic() + cell.limits.timeout
    task = Task(
        variant=cell.variant,
        prompt=cell.eval.prompt,
        number=1,
        sandbox=sandbox,
        home=sandbox.home,
        tool="",
        api_url="",
        api_key="",
        connect=socket.socket,
        transcript=Capture(),
        stderr=Capture(),
        until=lambda: time.monotonic() > deadline,
    )
    reference.run(with_solution(task, project, cell.eval))


def with_solution(task: Task, project: Project, eval: Eval) -> Task:
    if not eval.machine:
        return replace(task, solution=eval.solution)
    env = {"DEBIAN_FRONTEND": "noninteractive", **expanded(project, eval, eval.solution_env)}
    return replace(
        task, solution=eval.solution, solution_folder="/solution", env={**task.env, **env}
    )
