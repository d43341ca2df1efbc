"""The world of a trial: what it needs beside its files, as an eval or an experiment asks for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Self

from pydantic import Field, model_validator

from ci_evals.model.fields import Host, Seconds, Strict, Text, Variable


class Service(Strict):
    """A server that runs for the length of each trial: a command, or a Docker image."""

    command: Text | None = None
    image: Text | None = None
    ready: Text | None = None
    env: dict[Variable, str] = {}
    timeout: Seconds = 60

    @model_validator(mode="after")
    def _says_what_to_run(self) -> Self:
        if not (self.command or self.image):
            raise ValueError("needs `command` or `image`")
        return self


@dataclass(frozen=True, eq=False)
class World:
    """The variables, secrets, network and services of a trial."""

    env: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    """The host's variables that setup, services, the agent and the graders get."""
    setup_secrets: tuple[str, ...] = ()
    """The host's variables that only setup and reinstalling get."""
    allow_hosts: tuple[str, ...] = ()
    registries: bool = False
    """Whether the agent and the graders may reach the package registries that setup uses."""
    services: Mapping[str, Service] = field(default_factory=dict)

    def __or__(self, other: "World") -> "World":
        """All that either asks for. Where both name a variable or a service, `other` wins."""
        return World(
            env={**self.env, **other.env},
            secrets=tuple(sorted({*self.secrets, *other.secrets})),
            setup_secrets=tuple(sorted({*self.setup_secrets, *other.setup_secrets})),
            allow_hosts=tuple(sorted({*self.allow_hosts, *other.allow_hosts})),
            registries=self.registries or other.registries,
            services={**self.services, **other.services},
        )


class WorldKeys(Strict):
    """The keys with which both an eval and an experiment ask for a world."""

    env: dict[Variable, str] = {}
    secrets: list[Variable] = []
    setup_secrets: list[Variable] = []
    allow_hosts: list[Host] = []
    registries: bool = False
    services: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w-]*$")], Service] = {}

    def world(self) -> World:
        return World(
            self.env,
            tuple(self.secrets),
            tuple(self.setup_secrets),
            tuple(self.allow_hosts),
            self.registries,
            self.services,
        )
