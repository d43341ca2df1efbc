"""The requests that ci-evals itself sends, and their responses, in the same types for every API."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ci_evals.gateway.apis.fields import Json
from ci_evals.model.variant import Provider


class FunctionSpec(NamedTuple):
    """A tool that the model may call. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Json


def function_spec(name: str, description: str, **parameters: Json) -> FunctionSpec:
    """A tool whose parameters are all required."""
    schema = {"type": "object", "properties": parameters, "required": list(parameters)}
    return FunctionSpec(name, description, schema)


@dataclass(frozen=True)
class RequestOptions:
    """All of a request but its conversation."""

    provider: Provider
    model: str
    system: str
    tools: Sequence[FunctionSpec]
    must_call: bool = False
    """Whether to force a tool call, where the provider allows that."""
    effort: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    stream: bool = True
    """False for a Chat Completions server that refuses to stream."""


class FunctionCall(NamedTuple):
    """One call of a tool by the model."""

    id: str
    """Empty if the provider gave it none."""
    name: str
    arguments: Any
    """An object, or the JSON text of one, which may be malformed."""


@dataclass
class ModelResponse:
    """One response of the model."""

    text: str = ""
    reasoning: str = ""
    calls: list[FunctionCall] = field(default_factory=list)
    items: list[Json] = field(default_factory=list)
    """The response as later requests repeat it, with its signatures."""


class ApiClient(NamedTuple):
    """How ci-evals itself calls an API. Any change to a request's bytes voids users' recordings."""

    request: Callable[[RequestOptions, list[Json]], tuple[str, Json]]
    """The path and the body of the request for a conversation. Fields that are None aren't sent."""
    user_message: Callable[[str], Json]
    tool_results: Callable[[Sequence[tuple[FunctionCall, str]]], list[Json]]
    parse_response: Callable[[Sequence[Json]], ModelResponse]
    """Assembles a stream's events. A body that was not streamed counts as one event."""
