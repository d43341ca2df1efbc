"""A Harbor task folder as an eval."""

import re
from dataclasses import replace

from ci_evals.config.text import decode
from ci_evals.config.toml import read_toml, validate
from ci_evals.errors import UsageError
from ci_evals.model.eval import TASK_FILE, Eval, HarborTask, RefusedEval, Verifier
from ci_evals.model.listing import Listing, below, without
from ci_evals.model.machine import Healthcheck, Image, Machine
from ci_evals.model.variant import McpServer
from ci_evals.suite.harbor.compose import Compose, built_from, load_compose
from ci_evals.suite.harbor.config import (
    McpTable,
    TaskFile,
    Unsupported,
    User,
    refuse_unsupported,
)
from ci_evals.suite.product_files import refuse_submodules

_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml")
_CANARY = re.compile(r"\A(\s*(<!--[^\n]*canary[^\n]*-->|#[^\n]*canary[^\n]*)\n)+\s*", re.IGNORECASE)


def load_task(name: str, folder: str, listing: Listing) -> Eval:
    refuse_submodules(listing)
    task = validate(TaskFile, read_toml(listing[TASK_FILE]), f"{folder}/{TASK_FILE}")
    try:
        refuse_unsupported(task)
        if "trajectory.json" in listing:
            raise Unsupported("earlier context (trajectory.json)")
        return _load(name, folder, listing, task)
    except Unsupported as feature:
        # Refused only if it is selected, so that the rest of its suite can still run.
        refusal = (
            f"{folder}: ci-evals doesn't support {feature}. Remove the task, or leave it out with "
            "`evals` in the experiment."
        )
        return RefusedEval(name=name, folder=folder, prompt="", workspace={}, refusal=refusal)


def _load(name: str, folder: str, listing: Listing, task: TaskFile) -> Eval:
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
    tags = task.metadata.get("tags")
    return HarborTask(
        name=name,
        folder=folder,
        prompt=_CANARY.sub("", decode(instruction.read(), instruction.source)),
        workspace={} if builds else environment,
        hidden=below(uploaded, "tests"),
        solution=below(uploaded, "solution") if "solution/solve.sh" in uploaded else {},
        suites=tuple(map(str, tags)) if isinstance(tags, list) else (),
        allow_hosts=tuple(map(str.lower, table.allowed_hosts))
        if table.network == "allowlist"
        else (),
        grade="in-place",
        timeout=task.agent.timeout_sec,
        machine=_machine(folder, task, environment),
        verifier=Verifier(verifier.timeout_sec or 600, _user(verifier.user), verifier.env),
        solution_env=task.solution.env,
        mcp_servers={each.name: _mcp_server(folder, each) for each in table.mcp_servers},
        skills_dir=table.skills_dir,
    )


def _machine(folder: str, task: TaskFile, environment: Listing) -> Machine:
    """The task's container, from task.toml and from its compose file or Dockerfile."""
    table = task.environment
    file = next((environment[each] for each in _COMPOSE_FILES if each in environment), None)
    compose = load_compose(file, environment) if file else Compose()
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
    return McpServer(url=table.url, headers=table.headers, sse=table.transport == "sse")


def _user(stated: User) -> str | None:
    return None if stated is None else str(stated)
