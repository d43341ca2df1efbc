"""A trial's environment apart from its files, as an eval or an experiment configures it."""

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
    def _require_command_or_image(self) -> Self:
        if not (self.command or self.image):
            raise ValueError("needs `command` or `image`")
        return self


class World(Strict):
    """The variables, secrets, network and services of a trial."""

    env: dict[Variable, str] = {}
    secrets: list[Variable] = []
    """The host's variables that setup, services, the agent and the graders get."""
    setup_secrets: list[Variable] = []
    """The host's variables that only setup and reinstalling get."""
    allow_hosts: list[Host] = []
    registries: bool = False
    """Whether the agent and the graders may reach the package registries that setup uses."""
    services: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w-]*$")], Service] = {}

    def world(self) -> "World":
        """These keys alone, out of a config file that has others too."""
        return World.model_construct(**{name: getattr(self, name) for name in World.model_fields})

    def __or__(self, other: "World") -> "World":
        """All that either asks for. Where both name a variable or a service, `other` wins."""
        return World.model_construct(
            env=self.env | other.env,
            secrets=sorted({*self.secrets, *other.secrets}),
            setup_secrets=sorted({*self.setup_secrets, *other.setup_secrets}),
            allow_hosts=sorted({*self.allow_hosts, *other.allow_hosts}),
            registries=self.registries or other.registries,
            services=self.services | other.services,
        )
