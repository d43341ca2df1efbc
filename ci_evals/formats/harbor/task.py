"""A Harbor task folder as an eval."""

import re
from dataclasses import replace

from ci_evals.config.files import refuse_submodules
from ci_evals.config.text import decode
from ci_evals.config.toml import read_toml, validate
from ci_evals.errors import UsageError
from ci_evals.formats.harbor.compose import Compose, built_from, load_compose
from ci_evals.formats.harbor.config import (
    McpTable,
    TaskFile,
    User,
    network_of,
    unsupported_features,
)
from ci_evals.formats.protocol import EvalFolder
from ci_evals.model.eval import Eval, Step, Verifier
from ci_evals.model.listing import Listing, below, without
from ci_evals.model.machine import Healthcheck, Image, Machine, Network
from ci_evals.model.trial import Ending
from ci_evals.model.variant import McpServer
from ci_evals.model.world import World

TASK_FILE = "task.toml"
# The endings after which Harbor still runs a task's verifier.
_GRADED_AFTER = frozenset[Ending](
    ["exit_code", "timeout", "max_turns", "trial_usd", "context_overflow"]
)
_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml")
_CANARY = re.compile(r"\A(\s*(<!--[^\n]*canary[^\n]*-->|#[^\n]*canary[^\n]*)\n)+\s*", re.IGNORECASE)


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
        features += unsupported_features(task)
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
    own = network_of(task.environment.network, task.environment.allowed_hosts)
    stated = (
        network_of(phase.network_mode, phase.allowed_hosts) if phase.network_mode else own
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
    machine = Machine(
        image=image or built_from(environment),
        workdir=table.workdir or compose.workdir,
        user=compose.user,
        agent_user=_user(task.agent.user),
        env=compose.env | table.env,
        network=table.network == "public",
        cpus=table.cpus,
        memory_mb=table.megabytes,
        build_timeout=table.build_timeout_sec,
        sidecars=compose.sidecars,
        agent_network=agent_network,
        verifier_network=verifier_network,
        from_compose=frozenset(compose.env.keys() - table.env.keys()),
    )
    if check := table.healthcheck:
        times = check.interval_sec, check.timeout_sec, check.start_period_sec
        return replace(machine, healthcheck=Healthcheck(check.command, *times, check.retries))
    return machine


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
