"""Putting a cell's skills where its agent looks for them."""

from shlex import quote

from ci_evals.agents.registry import agent_of
from ci_evals.model.cell import Cell
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.protocol import Sandbox
from ci_evals.sandbox.transfer import entries, put


def install_skills(sandbox: Sandbox, cell: Cell, home: str) -> str | None:
    """Installs the skills in the agent's home, and returns their folder if there are any."""
    place, lent = agent_of(cell.variant).TRAITS.skills, cell.skills_dir
    if not place or not (lent or cell.skills):
        return None
    folder = f"{home}/{place}"
    if lent:
        script = f"mkdir -p {quote(folder)} && cp -R {quote(lent)}/. {quote(folder)}"
        require(sandbox, script, "Copying the task's skills")
    if cell.skills:
        put(sandbox, folder, entries(cell.skills))
    return folder
