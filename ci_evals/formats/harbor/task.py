"""A Harbor task folder, with its task.toml, as an eval."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field

from ci_evals.config.files import refuse_submodules
from ci_evals.config.text import decode
from ci_evals.config.toml import read_toml, validate
from ci_evals.errors import UsageError
from ci_evals.formats.harbor.compose import Compose, built_from, load_compose
from ci_evals.formats.protocol import EvalFolder
from ci_evals.model.eval import Eval, Step, Verifier
from ci_evals.model.fields import Seconds, Strict
from ci_evals.model.listing import Listing, below, without
from ci_evals.model.machine import Healthcheck, Image, Machine, Network
from ci_evals.model.trial import Ending
from ci_evals.model.variant import McpServer
from ci_evals.model.world import World

User = str | int | None
NetworkMode = Literal["public", "no-network", "allowlist"]
TASK_FILE = "task.toml"
# The endings after which Harbor still runs a task's verifier.
_GRADED_AFTER = frozenset[Ending](
    ["exit_code", "timeout", "max_turns", "trial_usd", "context_overflow"]
)
_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml")
_CANARY = re.compile(r"\A(\s*(<!--[^\n]*canary[^\n]*-->|#[^\n]*canary[^\n]*)\n)+\s*", re.IGNORECASE)


class Lenient(Strict, extra="ignore"):
    """A table whose unknown keys are ignored, as Harbor ignores them."""


class Phase(Lenient):
    """The keys that [agent] and [verifier] share."""

    timeout_sec: Seconds | None = None
    user: User = None
    network_mode: NetworkMode | None = None
    allowed_hosts: list[str] | None = None


class VerifierTable(Phase):
    env: dict[str, str] = {}
    environment_mode: str | None = None
    environment: Any = None
    collect: list[Any] = []


class HealthcheckTable(Lenient):
    command: str
    interval_sec: float = 5
    timeout_sec: Seconds = 30
    start_period_sec: float = 0
    retries: int = 3

    def healthcheck(self) -> Healthcheck:
        times = self.interval_sec, self.timeout_sec, self.start_period_sec
        return Healthcheck(self.command, *times, self.retries)


class McpTable(Lenient):
    name: str
    transport: Literal["sse", "stdio", "streamable-http", "http"] = "sse"
    url: str | None = None
    command: str | None = None
    args: list[str] = []
    headers: dict[str, str] = {}


class EnvironmentTable(Lenient):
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
    env: dict[str, str] = {}


class TaskFile(Lenient):
    metadata: dict[str, Any] = {}
    agent: Phase = Phase()
    verifier: VerifierTable = VerifierTable()
    environment: EnvironmentTable = EnvironmentTable()
    solution: SolutionTable = SolutionTable()
    steps: list[Any] = []


def _network_of(mode: NetworkMode, hosts: list[str] | None) -> Network:
    allowed = (each.strip().lower().rstrip(".") for each in hosts or ())
    return Network(mode == "public", tuple(sorted(allowed)) if mode == "allowlist" else ())


def _unsupported_features(task: TaskFile) -> list[str]:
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


def load(found: EvalFolder) -> list[Eval]:
    """A Harbor task or, if it can't be run, an eval whose `refusals` give every cause.

    Such a task is an error only once it is selected, so that the rest of its suite can still run.
    """
    name, folder, listing = found.name, found.path, found.files
    refuse_submodules(listing)
    features: list[str] = []
    mistakes = []
    try:
        task = validate(TaskFile, read_toml(listing[TASK_FILE]), f"{folder}/{TASK_FILE}")
        features += _unsupported_features(task)
        if "trajectory.json" in listing:
            features.append("earlier context (trajectory.json)")
        environment = below(listing, "environment")
        file = next((environment[each] for each in _COMPOSE_FILES if each in environment), None)
        compose = load_compose(file, environment) if file else Compose()
        features += compose.unsupported
        if compose.sidecars and any(_phase_networks(task)):
            features.append("per-phase network rules together with compose sidecars")
        if not features:
            return [_load(name, folder, listing, task, compose)]
    except UsageError as mistake:
        mistakes.append(str(mistake))
    if features:
        mistakes.append(
            f"{folder}: ci-evals doesn't support {'; '.join(features)}. Remove the task, or leave "
            f'it out with evals = ["*", "!{name}"] in the experiment.'
        )
    return [Eval(name=name, folder=folder, steps=(Step(""),), refusals=tuple(mistakes))]


def _phase_networks(task: TaskFile) -> list[Network | None]:
    """The agent's and the verifier's network, each None if it is the container's own."""
    own = _network_of(task.environment.network, task.environment.allowed_hosts)
    stated = (
        _network_of(phase.network_mode, phase.allowed_hosts) if phase.network_mode else own
        for phase in (task.agent, task.verifier)
    )
    return [None if each == own else each for each in stated]


def _load(name: str, folder: str, listing: Listing, task: TaskFile, compose: Compose) -> Eval:
    for needed in ("instruction.md", "tests/test.sh"):
        if needed not in listing:
            raise UsageError(f"{folder}: has {TASK_FILE} but no {needed}. Add it.")
    instruction, table, verifier = listing["instruction.md"], task.environment, task.verifier
    ignore = listing.get(".harborignore")
    ignored = tuple(decode(ignore.read(), ignore.source).splitlines()) if ignore else ()
    uploaded = without(listing, ignored)
    environment = below(listing, "environment")
    # With nothing to build, environment/ is the starting workspace.
    builds = any(each in environment for each in ("Dockerfile", *_COMPOSE_FILES))
    hosts = table.allowed_hosts if table.network == "allowlist" else []
    tags = task.metadata.get("tags")
    prompt = _CANARY.sub("", decode(instruction.read(), instruction.source))
    tests = below(uploaded, "tests")
    grader = Verifier(tests, verifier.timeout_sec or 600, _user(verifier.user), verifier.env)
    return Eval(
        name=name,
        folder=folder,
        steps=(Step(prompt, (grader,)),),
        workspace={} if builds else environment,
        solution=below(uploaded, "solution") if "solution/solve.sh" in uploaded else {},
        suites=tuple(map(str, tags)) if isinstance(tags, list) else (),
        world=World.model_construct(allow_hosts=[each.lower() for each in hosts]),
        keeps="nothing",
        grade="in-place",
        graded_after=_GRADED_AFTER,
        timeout=task.agent.timeout_sec,
        machine=_machine(folder, task, compose, environment),
        solution_env=task.solution.env,
        mcp_servers={each.name: _mcp_server(folder, each) for each in table.mcp_servers},
        skills_dir=table.skills_dir,
    )


def _machine(folder: str, task: TaskFile, compose: Compose, environment: Listing) -> Machine:
    """The task's container, from task.toml and from its compose file or Dockerfile."""
    table = task.environment
    agent_network, verifier_network = _phase_networks(task)
    image = compose.image or (Image(name=table.docker_image) if table.docker_image else None)
    if image is None and "Dockerfile" not in environment:
        raise UsageError(f"{folder}: has no image. Add environment/Dockerfile, or `docker_image`.")
    check = table.healthcheck
    return Machine(
        image=image or built_from(environment),
        workdir=table.workdir or compose.workdir,
        user=compose.user,
        agent_user=_user(task.agent.user),
        env=compose.env | table.env,
        network=table.network == "public",
        cpus=table.cpus,
        memory_mb=table.megabytes,
        build_timeout=table.build_timeout_sec,
        healthcheck=check.healthcheck() if check else None,
        sidecars=compose.sidecars,
        agent_network=agent_network,
        verifier_network=verifier_network,
        from_compose=frozenset(compose.env.keys() - table.env.keys()),
    )


def _mcp_server(folder: str, table: McpTable) -> McpServer:
    needed = "command" if table.transport == "stdio" else "url"
    if not getattr(table, needed):
        raise UsageError(
            f"{folder}/{TASK_FILE}: the MCP server `{table.name}` has no `{needed}`. Add it."
        )
    if table.transport == "stdio":
        return McpServer(command=table.command, args=table.args)
    stated = {"url": table.url, "headers": table.headers, "sse": table.transport == "sse"}
    return validate(McpServer, stated, f"{folder}/{TASK_FILE}")


def _user(stated: User) -> str | None:
    return None if stated is None else str(stated)
