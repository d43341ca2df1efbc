"""Does nothing, to show that an eval's graders can fail."""

from ci_evals.agents.protocol import Task, Traits
from ci_evals.agents.transcript import Reading
from ci_evals.model.variant import Variant

TRAITS = Traits("No agent", model="none")


def tool(variant: Variant) -> None:
    return None


def run(task: Task) -> int:
    return 0


def read(transcript: bytes) -> Reading:
    return Reading()
