"""Giving a sandbox the world that its cell asks for: variables, secrets, a network and services."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from shlex import quote

from ci_evals.gateway.server import SandboxProxy
from ci_evals.gateway.ticket import Ticket
from ci_evals.gateway.tunnel import ALLOW_ALL, proxy_environment
from ci_evals.model.cell import Cell
from ci_evals.model.machine import Network
from ci_evals.runner.session import Session
from ci_evals.sandbox.abilities import SwitchesNetwork
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.environment import (
    CERTIFICATES_FILE,
    certificate_environment,
    mirror_environment,
)
from ci_evals.sandbox.protocol import ROOT_USER, Sandbox, Spec
from ci_evals.sandbox.transfer import Entry, entries, put, with_runnable_scripts
from ci_evals.workspace.secrets import Secrets
from ci_evals.workspace.services import Services

# Without these, npm and pip would spend a minute trying a blocked host again.
_NO_RETRIES = {"npm_config_fetch_retries": "0", "PIP_RETRIES": "0"}


@dataclass(frozen=True)
class Access:
    """What the agent, or the graders, are given in a sandbox."""

    env: dict[str, str]
    proxy: SandboxProxy
    port: int = 0
    """The proxy's, on the sandbox's loopback, or 0 if none was needed."""


def secrets_of(session: Session, cell: Cell) -> Secrets:
    """The secrets that the cell's services, agent and graders get."""
    return Secrets.named(cell.world.secrets, session.project.environment)


@contextmanager
def sandbox_for(session: Session, cell: Cell, spec: Spec) -> Iterator[Sandbox]:
    """A fresh sandbox of a prepared workspace, with the cell's secrets back in its files."""
    services = cell.world.services
    # `host` sandboxes share the machine's ports, so one trial's services would answer another's.
    alone = session.host_ports if services and session.backend.kind == "host" else nullcontext()
    spec = replace(spec, host_names=tuple(services))
    with alone, closing(session.backend.start(spec)) as sandbox:
        secrets_of(session, cell).unseal_files(sandbox)
        yield sandbox


def agent_access(
    session: Session, cell: Cell, sandbox: Sandbox, ticket: Ticket | None, also: Sequence[str] = ()
) -> Access:
    """The agent's variables and network: its model if it has a ticket, and the hosts in `also`.

    It gets a proxy even if it may reach nothing, so that the hosts which it tries are known.
    """
    phase = cell.eval.machine.agent_network if cell.eval.machine else None
    return _access(
        session, cell, sandbox, phase, ticket, also, watched=cell.variant.agent != "noop"
    )


def grader_access(session: Session, cell: Cell, sandbox: Sandbox) -> Access:
    """The graders' variables and network.

    They get a proxy only if they may reach a host, since one would upset tests that mock HTTP.
    """
    phase = cell.eval.machine.verifier_network if cell.eval.machine else None
    return _access(session, cell, sandbox, phase, None, (), watched=False)


def start_services(session: Session, cell: Cell, services: Services, access: Access) -> None:
    """Starts the cell's services in order. Raises `ServerError` for one that isn't ready."""
    for name, service in cell.world.services.items():
        # An image has its own programs and paths, which the sandbox's variables would mislead.
        given = {**cell.world.env, **secrets_of(session, cell).values}
        services.start(name, service, given if service.image else access.env)


def services_log(session: Session, services: Services) -> bytes:
    """What the services have printed, scrubbed. With --verbose it is shown as well."""
    log = session.secret_scrubber.bytes(services.log())
    if log and session.layers.echo:
        session.layers.echo(log.decode(errors="replace").rstrip())
    return log


def _access(
    session: Session,
    cell: Cell,
    sandbox: Sandbox,
    phase: Network | None,
    ticket: Ticket | None,
    also: Sequence[str],
    *,
    watched: bool,
) -> Access:
    """Opens the sandbox's proxy with one phase's rules, and gives the variables that use it."""
    world, inside = cell.world, list(cell.world.services)
    rules, is_open = [*world.allow_hosts, *also], session.backend.kind == "host"
    if cell.eval.machine:
        machine = cell.eval.machine
        network = phase or Network(machine.network, cell.eval.world.allow_hosts)
        hosts = [ALLOW_ALL] if network.public else [f"{each}:*" for each in network.hosts]
        rules = [*hosts, *cell.variant.world.allow_hosts, *also]
        inside += [each.name for each in machine.sidecars]
        is_open = isinstance(sandbox, SwitchesNetwork) and sandbox.use_network(network.public)
        rules = [] if is_open else rules
    env: dict[str, str] = {}
    if world.registries or ALLOW_ALL in rules:
        env |= mirror_environment(session.project.environment)
    if world.registries and not is_open:
        rules += session.workspaces.registries(cell)
    proxy = SandboxProxy(rules, session.gateway, ticket)
    proxied = bool(rules) or (watched and not is_open)
    port = sandbox.listen(proxy.serve) if proxied or ticket else 0
    if proxied:
        env |= proxy_environment(port, inside)
    if not (is_open or rules):
        env |= _NO_RETRIES
    if (rules or world.registries) and session.certificates:
        bundle = f"{sandbox.scratch}/lent-{CERTIFICATES_FILE}"
        put(sandbox, sandbox.scratch, {f"lent-{CERTIFICATES_FILE}": Entry(session.certificates)})
        env |= certificate_environment(bundle)
    return Access({**env, **world.env, **secrets_of(session, cell).values}, proxy, port)


_LOGS = ("agent", "verifier", "artifacts")


def furnish(sandbox: Sandbox, cell: Cell, *, solved: bool) -> None:
    """Adds the log folders that tasks count on, and any files that the image doesn't hold."""
    folder = sandbox.workspace.strip("/")
    files = {posixpath.join(folder, path): e for path, e in entries(cell.workspace()).items()}
    if solved:
        solution = with_runnable_scripts(entries(cell.eval.solution))
        files |= {f"solution/{path}": entry for path, entry in solution.items()}
    files |= {f"logs/{name}": Entry(b"", "folder", 0o777) for name in _LOGS}
    put(sandbox, "/", files, user=ROOT_USER)


def home_of(sandbox: Sandbox) -> str:
    """The agent's home folder: its user's own if that is writable, and else one of ours."""
    script = f"""[ -w "$HOME" ] && [ "$HOME" != / ] || HOME={quote(sandbox.home)}
mkdir -p "$HOME" && echo $HOME"""
    return require(sandbox, script, "Finding the home folder").stdout.decode().strip()
