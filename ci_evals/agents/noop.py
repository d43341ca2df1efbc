"""Does nothing, to show that an eval's graders can fail."""

from ci_evals.agents import command
from ci_evals.agents.protocol import Task, Traits
from ci_evals.agents.transcript import Reading

TRAITS = Traits("No agent", model="none")

tool = command.tool


def run(task: Task) -> int:
    return 0


def read(transcript: bytes) -> Reading:
    return Reading()
