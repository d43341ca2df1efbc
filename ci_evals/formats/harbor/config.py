"""task.toml. As in Harbor, a key that we don't know is allowed."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field

from ci_evals.model.fields import Seconds, Strict
from ci_evals.model.machine import Network

User = str | int | None
NetworkMode = Literal["public", "no-network", "allowlist"]


class Lenient(Strict, extra="ignore"):
    """A table whose unknown keys are ignored, as Harbor ignores them."""


class Phase(Lenient):
    """The keys that [agent] and [verifier] share."""

    timeout_sec: Seconds | None = None
    user: User = None
    network_mode: NetworkMode | None = None
    allowed_hosts: list[str] | None = None


class VerifierTable(Phase):
    """The [verifier] table."""

    env: dict[str, str] = {}
    environment_mode: str | None = None
    environment: Any = None
    collect: list[Any] = []


class HealthcheckTable(Lenient):
    """The [environment.healthcheck] table."""

    command: str
    interval_sec: float = 5
    timeout_sec: Seconds = 30
    start_period_sec: float = 0
    retries: int = 3


class McpTable(Lenient):
    """One of the [[environment.mcp_servers]]."""

    name: str
    transport: Literal["sse", "stdio", "streamable-http", "http"] = "sse"
    url: str | None = None
    command: str | None = None
    args: list[str] = []
    headers: dict[str, str] = {}


class EnvironmentTable(Lenient):
    """The [environment] table."""

    build_timeout_sec: Seconds = 600
    os: str = "linux"
    docker_image: str | None = None
    workdir: str | None = None
    cpus: Annotated[float, Field(gt=0)] | None = None
    memory_mb: int | None = None
    memory: Annotated[str, Field(pattern=r"^(?i)\d+(\.\d+)?[GMK]i?B?$")] | None = None
    gpus: int = 0
    tpu: Any = None
    network_mode: NetworkMode | None = None
    allow_internet: bool = True
    allowed_hosts: list[str] = []
    env: dict[str, str] = {}
    mcp_servers: list[McpTable] = []
    skills_dir: str | None = None
    healthcheck: HealthcheckTable | None = None

    @property
    def network(self) -> NetworkMode:
        return self.network_mode or ("public" if self.allow_internet else "no-network")

    @property
    def megabytes(self) -> int | None:
        found = re.match(r"([\d.]+)(\w)", (self.memory or "").upper())
        stated = (
            int(float(found[1]) * {"G": 1024, "M": 1, "K": 1 / 1024}[found[2]]) if found else None
        )
        return self.memory_mb or stated


class SolutionTable(Lenient):
    """The [solution] table."""

    env: dict[str, str] = {}


class TaskFile(Lenient):
    """The keys of task.toml."""

    metadata: dict[str, Any] = {}
    agent: Phase = Phase()
    verifier: VerifierTable = VerifierTable()
    environment: EnvironmentTable = EnvironmentTable()
    solution: SolutionTable = SolutionTable()
    steps: list[Any] = []


def network_of(mode: NetworkMode, hosts: list[str] | None) -> Network:
    allowed = (each.strip().lower().rstrip(".") for each in hosts or ())
    return Network(mode == "public", tuple(sorted(allowed)) if mode == "allowlist" else ())


def unsupported_features(task: TaskFile) -> list[str]:
    """Everything in task.toml that ci-evals lacks, by name."""
    environment, verifier = task.environment, task.verifier
    hosts = (environment.allowed_hosts, task.agent.allowed_hosts, verifier.allowed_hosts)
    features = {
        "multi-step tasks (`steps`)": task.steps,
        "Windows (`os`)": environment.os.lower() != "linux",
        "GPUs (`gpus`)": environment.gpus,
        "TPUs (`tpu`)": environment.tpu,
        "address ranges or IPv6 addresses in `allowed_hosts`": any(
            "/" in host or ":" in host for listed in hosts for host in listed or ()
        ),
        "a separate verifier environment": verifier.environment is not None
        or verifier.environment_mode == "separate",
        "`verifier.collect`": verifier.collect,
    }
    return [feature for feature, used in features.items() if used]
