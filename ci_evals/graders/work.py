"""What an attempt left besides its files, as graders see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Action:
    tool: str
    arguments: Mapping[str, Any]
    command: str | None
    """Set if the tool is a shell."""


@dataclass(frozen=True)
class Work:
    answer: str = ""
    actions: Sequence[Action] = ()
    turns: int = 0
    thoughts: int = 0
    transcript: bytes = b""
    diff: str = ""
    by_agent: bool = False
    """False for a solution, which took no steps that a check could look at."""

    @property
    def commands(self) -> list[str]:
        return [each.command for each in self.actions if each.command is not None]
