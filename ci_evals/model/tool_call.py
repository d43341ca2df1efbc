"""A call of a tool, as agents record it and graders read it."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Call:
    """One call of a tool by an agent, with its result once that is known."""

    id: str
    name: str
    arguments: dict[str, Any]
    command: str | None = None
    """Set if the tool is a shell."""
    result: str | None = None
