"""What a dialogue asks for and hears, in terms that are the same for every wire format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ci_evals.gateway.wires.format import Json
from ci_evals.model.variant import Provider


class Offer(NamedTuple):
    """A tool that the model may call."""

    name: str
    description: str
    parameters: Json
    """A JSON Schema."""


def offer(name: str, description: str, **parameters: Json) -> Offer:
    return Offer(
        name,
        description,
        {"type": "object", "properties": parameters, "required": list(parameters)},
    )


@dataclass(frozen=True)
class Terms:
    """All of a request but its conversation."""

    provider: Provider
    model: str
    system: str
    tools: Sequence[Offer]
    must_call: bool = False
    """Whether to insist on a tool call, where the provider allows that."""
    effort: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    streams: bool = True
    """False for a Chat Completions server that refuses to."""


class Use(NamedTuple):
    """One call of a tool by the model."""

    id: str
    """Empty if the provider gave it none."""
    name: str
    arguments: Any
    """A table, or the JSON text of one, which may be malformed."""


@dataclass
class Said:
    """One response of the model."""

    text: str = ""
    reasoning: str = ""
    uses: list[Use] = field(default_factory=list)
    items: list[Json] = field(default_factory=list)
    """The response as it goes back to the provider, with its signatures."""


class Speech(Protocol):
    """How to hold a dialogue in one wire format. Each is a module with these functions."""

    def request(self, terms: Terms, history: list[Json]) -> tuple[str, Json]:
        """The path and the body of a streamed request. Fields that are None are left out."""

    def user(self, text: str) -> Json: ...

    def results(self, results: Sequence[tuple[Use, str]]) -> list[Json]: ...

    def said(self, events: Sequence[Json]) -> Said:
        """The response that a stream's events, or a whole body, make up."""


def stated(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
