"""An experiment with one of its models."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, model_validator

from ci_evals.model.checks import Strict, Text
from ci_evals.model.files import Listing
from ci_evals.model.usage import Usage

Wire = Literal["messages", "responses", "chat", "gemini"]
"""Anthropic Messages, OpenAI Responses, OpenAI Chat Completions, Gemini."""

Price = Annotated[float, Field(ge=0)]


@dataclass(frozen=True)
class Provider:
    name: str
    base_urls: Mapping[Wire, str]
    """The formats that it serves, its own first."""
    key_variables: tuple[str, ...]
    """The first that is set holds the key. Empty for a server that needs none."""

    @property
    def chat_token_cap(self) -> str:
        """OpenAI's reasoning models refuse the older name, and many other servers know no other."""
        return "max_completion_tokens" if self.name == "openai" else "max_tokens"


class Pricing(Strict):
    """USD per million tokens. Cached tokens cost as much as other input unless stated."""

    input: Price
    output: Price
    cache_read: Price | None = None
    cache_write: Price | None = None

    def cost(self, usage: Usage) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        return (
            usage.input * self.input
            + usage.cache_read * read
            + usage.cache_write * write
            + usage.output * self.output
        ) / 1e6


class McpServer(Strict):
    command: Text | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: Text | None = None
    headers: dict[str, str] = {}
    sse: bool = False
    """The older transport, in place of streamable HTTP."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> "McpServer":
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either `command` or `url`")
        return self


@dataclass(frozen=True)
class Limits:
    timeout: float
    max_turns: int | None = None
    trial_usd: float | None = None


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    experiment: str
    sources: tuple[str, ...]
    """The experiment's file, then those it extends, from the repository's root."""
    agent: str
    limits: Limits
    runs: int = 1
    agent_version: str | None = None
    command: str | None = None
    provider: Provider | None = None
    model: str | None = None
    """The name that the provider knows."""
    listed_model: str | None = None
    """The name as the experiment lists it."""
    effort: str | None = None
    system_prompt: str | None = None
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict)
    temperature: float | None = None
    max_tokens: int | None = None
    evals: tuple[str, ...] | None = None
    suites: tuple[str, ...] | None = None
    files: Listing = field(default_factory=dict)
    image: str | None = None
    setup: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()
    pricing: Pricing | None = None
    baseline: str | None = None
    label: str | None = None
    tier: int | None = None
    archived: bool = False
    optional: bool = False
    key_in_sandbox: bool = False
    timeout_stated: bool = False
    flags: frozenset[str] = frozenset()
    """Which of `model`, `temperature` and `max_tokens` the command line set."""
    judge: "Variant | None" = None
    """The project's judge, as a variant of its own so that the gateway can meter it."""

    def origin(self, key: str) -> str:
        """The flag or file that set `key`, for a message."""
        return f"--{key.replace('_', '-')}" if key in self.flags else self.sources[0]


def model_slug(listed_model: str) -> str:
    return re.sub(r"[^A-Za-z0-9._]+", "-", listed_model).strip("-.")
