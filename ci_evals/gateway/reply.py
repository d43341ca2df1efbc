"""Where the gateway writes a response."""

from typing import Protocol


class ReplyWriter(Protocol):
    """Where a response is written for the agent. Writing to one that has gone is no error."""

    @property
    def gone(self) -> bool:
        """Whether the agent has stopped waiting."""

    def whole(self, status: int, content_type: str, body: bytes) -> None: ...

    def begin(self) -> None: ...

    def chunk(self, content: bytes) -> None: ...

    def end(self, *, cut: bool) -> None: ...
