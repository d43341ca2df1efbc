"""One go by the agent, in a fresh copy of the prepared workspace."""

import json
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from ci_evals.agents.protocol import Task
from ci_evals.agents.registry import agent_of
from ci_evals.agents.transcript import Reading
from ci_evals.config.secrets import find_key
from ci_evals.errors import Interrupted, SandboxError, SetupError
from ci_evals.gateway.mcp import RemoteServer
from ci_evals.gateway.prices import BilledUsage, list_cost
from ci_evals.gateway.server import SandboxProxy
from ci_evals.gateway.ticket import Stop, Ticket
from ci_evals.graders.registry import tools_of
from ci_evals.model.cell import Cell
from ci_evals.model.trial import Spend, spend_cost
from ci_evals.model.variant import McpServer
from ci_evals.runner.disk import shortage
from ci_evals.runner.ending import Exit, ending_of
from ci_evals.runner.mcp import connect_servers
from ci_evals.runner.replay import Sources, replayer_for
from ci_evals.runner.session import Session
from ci_evals.runner.skills import install_skills
from ci_evals.runner.slot import Slot
from ci_evals.runner.solution import with_solution
from ci_evals.runner.world import (
    Access,
    agent_access,
    furnish,
    home_of,
    sandbox_for,
    secrets_of,
    services_log,
    start_services,
)
from ci_evals.sandbox.commands import Capture, last_words
from ci_evals.sandbox.explaining import explained
from ci_evals.sandbox.protocol import Sandbox, Tool
from ci_evals.sandbox.scan import TooLarge
from ci_evals.store.compression import compress
from ci_evals.store.layout import DEPENDENCIES_FILE, DIFF_FILE, PATCH_FILE, SERVICES_FILE
from ci_evals.workspace.dependencies import python_packages
from ci_evals.workspace.determinism import ordered_search
from ci_evals.workspace.patch import encode_patch, take_patch, unified_diff
from ci_evals.workspace.prepare import Prepared
from ci_evals.workspace.services import Services

LARGEST_TRANSCRIPT = 20 << 20


@dataclass
class AttemptRecord:
    """What an attempt has left so far. It outlives any failure, since it has been paid for."""

    ticket: Ticket | None
    sources: Sources
    stop: Stop | None = None
    lasting_fault: bool = False
    """Whether it ended in a fault that has had all of its retries."""
    version: str | None = None
    blocked_hosts: tuple[str, ...] = ()
    duration: float = 0.0
    turns: int = 0
    retries: int = 0
    spend: tuple[Spend, ...] | None = ()
    transcript: bytes | None = None
    reading: Reading = field(default_factory=Reading)
    files: dict[str, bytes] = field(default_factory=dict)


@contextmanager
def agent_at_work(session: Session, slot: Slot, record: AttemptRecord) -> Iterator[Sandbox]:
    """Runs the agent, then yields its sandbox for an eval that is graded in place."""
    cell, ticket = slot.cell, record.ticket
    agent = agent_of(cell.variant)
    tool, in_place = agent.tool(cell.variant), cell.eval.grade == "in-place"
    own = (tool,) if tool else ()
    # A grader that can't be installed should come to light before the agent is paid.
    session.layers.provide_tools((*own, *tools_of(cell)))
    prepared = session.workspaces.prepare(cell)
    spec = replace(prepared.spec, tools=(*own, *tools_of(cell)) if in_place else own)
    with sandbox_for(session, cell, spec) as sandbox:
        record.version = (
            session.layers.version_of(tool, sandbox) if tool else cell.variant.agent_version
        )
        if cell.eval.machine:
            furnish(sandbox, cell, solved=cell.variant.applies_solution)
        access = agent_access(session, cell, sandbox, ticket, agent.TRAITS.own_service)
        if ticket and slot.target.replay_since:
            ticket.replayer = replayer_for(session, slot, record.sources, record.version)
            access.env.update(ordered_search(sandbox))
        services = Services(sandbox)
        try:
            start_services(session, cell, services, access)
            _run_agent(session, cell, sandbox, slot.number, tool, access, record)
        finally:
            record.blocked_hosts = tuple(sorted(access.proxy.blocked))
            if not session.context.stop.is_set() and (log := services_log(session, services)):
                record.files[SERVICES_FILE] = compress(log)
        if cell.eval.keeps == "patch":
            # Graders that work in place may be about a service's state, so it must live on.
            if not (in_place and cell.world.services):
                sandbox.stop_processes()
            _keep_patch(session, cell, sandbox, prepared, record)
        yield sandbox


def _run_agent(
    session: Session,
    cell: Cell,
    sandbox: Sandbox,
    number: int,
    tool: Tool | None,
    access: Access,
    record: AttemptRecord,
) -> None:
    """Gives the agent its task and its way out, runs it, and records how that ended."""
    servers, remotes = connect_servers(session, cell, sandbox, access.env)
    variant = replace(
        cell.variant,
        limits=cell.limits,
        system_prompt=cell.variant.system_prompt or cell.eval.system_prompt,
        mcp_servers=servers,
    )
    agent, ticket = agent_of(variant), access.proxy.ticket
    home = home_of(sandbox) if tool and cell.eval.machine else sandbox.home
    skills = install_skills(sandbox, cell, home)
    key = ticket.placeholder if ticket else ""
    if agent.TRAITS.own_service and variant.provider:
        key = find_key(variant.provider, session.context.environment) or ""
    transcript, stderr = Capture(LARGEST_TRANSCRIPT), Capture(1 << 16)
    started = time.monotonic()
    if ticket:
        ticket.start_clock()

    def elapsed() -> float:
        return ticket.elapsed() if ticket else time.monotonic() - started

    def until() -> bool:
        stopped = session.context.stop.is_set() or bool(ticket and ticket.stop)
        return stopped or elapsed() > variant.limits.timeout

    task = Task(
        variant=variant,
        prompt=cell.eval.prompt,
        number=number,
        sandbox=sandbox,
        home=home,
        tool=sandbox.tool_path(tool) if tool else "",
        api_url=f"http://127.0.0.1:{access.port}",
        api_key=key,
        connect=lambda: _connect(access.proxy),
        transcript=transcript,
        stderr=stderr,
        until=until,
        env=access.env | ({"HOME": home} if tool else {}),
        skills=skills,
    )
    if variant.applies_solution:
        task = with_solution(task, session.project, cell.eval)
    try:
        code = agent.run(task)
        silence = ticket.silence() if ticket else 0.0
    finally:
        record.duration = elapsed()
        record.transcript = session.secret_scrubber.bytes(transcript.content())
        record.reading = agent.read(record.transcript)
        if ticket:
            record.spend = ticket.close(session.context.stop)
            record.turns, record.retries = ticket.turns, ticket.retries
        elif variant.model:
            _spend_from_transcript(session, cell, record)
    if session.context.stop.is_set() and code is None:
        raise Interrupted("Interrupted.")
    said = record.reading.error or explained(last_words(stderr.content(), 20_000), 1500)
    exit = Exit(code, variant.limits.timeout, silence, said, tool is not None, record.turns)
    if complaint := shortage(session.context):
        raise SandboxError(complaint)
    record.stop = _lost_server(servers, remotes, record.reading) or ending_of(exit, ticket)


def _lost_server(
    servers: Mapping[str, McpServer], remotes: Mapping[str, RemoteServer], reading: Reading
) -> Stop | None:
    """An error, however the agent did, if it had to work without one of its MCP servers."""
    problems = {
        name: "the agent could not start it" for name in reading.dead_servers if name in servers
    }
    problems |= {name: each.outage for name, each in remotes.items() if each.outage}
    lost = [f"The MCP server `{name}` was lost: {why}." for name, why in problems.items()]
    return Stop("sandbox_fault", " ".join(lost)) if lost else None


def _connect(proxy: SandboxProxy) -> socket.socket:
    ours, theirs = socket.socketpair()
    threading.Thread(target=proxy.serve, args=(theirs,), daemon=True).start()
    return ours


def _spend_from_transcript(session: Session, cell: Cell, record: AttemptRecord) -> None:
    """Takes the spending from the transcript, for an agent that bypasses the gateway."""
    variant = cell.variant
    assert variant.provider and variant.model
    record.turns = len(record.reading.steps)
    spend = []
    for name, usage in record.reading.usage.items():
        model = name or variant.model
        cost = list_cost(variant.provider, model, BilledUsage(usage))
        spend.append(Spend(model=model, requests=record.turns, usage=usage, list_cost_usd=cost))
        session.gateway.budget.charge(spend_cost(spend[-1], variant.model, variant.pricing) or 0)
    record.spend = tuple(spend) or None


def _keep_patch(
    session: Session, cell: Cell, sandbox: Sandbox, prepared: Prepared, record: AttemptRecord
) -> None:
    """Adds the agent's changes, and the dependencies that it saw, to the record."""
    assert prepared.baseline and record.stop
    finished = record.stop.ending == "finished"
    secrets = secrets_of(session, cell)

    def clean(content: bytes) -> bytes:
        return session.key_scrubber.bytes(secrets.seal(content))

    try:
        patch = take_patch(sandbox, prepared.baseline, session.context.folder, clean)
    except TooLarge as size:
        if finished:
            record.stop = Stop("oversized", f"The agent's changes hold {size}.")
        return
    record.files[PATCH_FILE] = encode_patch(patch)
    record.files[DIFF_FILE] = session.secret_scrubber.bytes(unified_diff(patch, prepared.baseline))
    dependencies = dict(prepared.dependencies or {})
    if cell.world.registries:
        # No manifest records what the agent installed with pip. It may also have broken Python.
        with suppress(SetupError):
            dependencies |= python_packages(sandbox)
    if dependencies:
        listed = json.dumps(dependencies, sort_keys=True).encode()
        record.files[DEPENDENCIES_FILE] = compress(session.secret_scrubber.bytes(listed))
