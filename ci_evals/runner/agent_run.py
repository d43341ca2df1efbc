"""Running the agent in its stage, and collecting what it leaves."""

import json
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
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
from ci_evals.model.cell import Cell
from ci_evals.model.trial import Spend, spend_cost
from ci_evals.model.variant import McpServer
from ci_evals.planning.sets import Slot
from ci_evals.runner.disk import shortage
from ci_evals.runner.ending import Exit, ending_of
from ci_evals.runner.mcp import connect_servers
from ci_evals.runner.session import Session
from ci_evals.runner.solution import with_solution
from ci_evals.runner.stage import Stage
from ci_evals.sandbox.commands import Capture, failure_summary, output_tail
from ci_evals.sandbox.protocol import Sandbox
from ci_evals.sandbox.transfer import TooLarge
from ci_evals.store.compression import compress
from ci_evals.store.layout import DEPENDENCIES_FILE, DIFF_FILE, PATCH_FILE, SERVICES_FILE
from ci_evals.workspace.dependencies import python_packages
from ci_evals.workspace.patch import encode_patch, take_patch, unified_diff

LARGEST_TRANSCRIPT = 20 << 20


@dataclass
class AgentRun:
    """What the agent has left so far. It is kept through any failure, since it is paid for."""

    ticket: Ticket | None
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


def run_agent(stage: Stage, slot: Slot, record: AgentRun) -> None:
    """Runs the agent through the eval's steps, and fills in `record`."""
    session, cell = stage.session, slot.cell
    try:
        _run_steps(stage, slot, record)
    finally:
        record.blocked_hosts = stage.blocked_hosts
        if not session.context.stop.is_set() and (log := stage.services_log()):
            record.files[SERVICES_FILE] = compress(log)
    if cell.eval.keeps == "patch":
        # Graders that work in place may be about a service's state, so it must live on.
        if not (cell.eval.grade == "in-place" and cell.world.services):
            stage.sandbox.stop_processes()
        _keep_patch(session, cell, stage.sandbox, record)


def _run_steps(stage: Stage, slot: Slot, record: AgentRun) -> None:
    session, cell, ticket = stage.session, slot.cell, record.ticket
    agent, stop = agent_of(cell.variant), session.context.stop
    servers, remotes = connect_servers(session, cell, stage.sandbox, stage.access.env)
    transcript, stderr = Capture(LARGEST_TRANSCRIPT), Capture(1 << 16)
    started, timeout = time.monotonic(), cell.limits.timeout
    if ticket:
        ticket.start_clock()

    def elapsed() -> float:
        return ticket.elapsed() if ticket else time.monotonic() - started

    def until() -> bool:
        return stop.is_set() or bool(ticket and ticket.stop) or elapsed() > timeout

    task = _task(stage, slot, servers, (transcript, stderr), until)
    try:
        for step in cell.eval.steps:
            if (code := agent.run(replace(task, prompt=step.prompt))) != 0:
                break
        if ticket and ticket.replayer and ticket.replayer.awaits_control:
            ticket.end("sandbox_fault", "The agent gave up while a control was running.")
        silence = ticket.silence() if ticket else 0.0
    finally:
        record.duration = elapsed()
        record.transcript = session.secret_scrubber.bytes(transcript.content())
        record.reading = agent.read(record.transcript)
        if ticket:
            record.spend = ticket.close(stop)
            record.turns, record.retries = ticket.turns, ticket.retries
        elif cell.variant.model:
            _spend_from_transcript(session, cell, record)
    if stop.is_set() and code is None:
        raise Interrupted("Interrupted.")
    said = record.reading.error or failure_summary(output_tail(stderr.content(), 20_000), 1500)
    exit = Exit(code, timeout, silence, said, bool(task.tool), record.turns)
    if complaint := shortage(session.context):
        raise SandboxError(complaint)
    record.stop = _lost_server(servers, remotes, record.reading) or ending_of(exit, ticket)


def _task(
    stage: Stage,
    slot: Slot,
    servers: Mapping[str, McpServer],
    outputs: tuple[Capture, Capture],
    until: Callable[[], bool],
) -> Task:
    session, cell, proxy = stage.session, slot.cell, stage.access.proxy
    variant = replace(
        cell.variant,
        limits=cell.limits,
        system_prompt=cell.variant.system_prompt or cell.eval.system_prompt,
        mcp_servers=servers,
    )
    agent = agent_of(variant)
    tool, key = agent.tool(cell.variant), proxy.ticket.placeholder if proxy.ticket else ""
    if agent.TRAITS.own_service and variant.provider:
        key = find_key(variant.provider, session.context.environment) or ""
    replayer = proxy.ticket.replayer if proxy.ticket else None
    task = Task(
        variant=variant,
        prompt=cell.eval.prompt,
        number=slot.number,
        sandbox=stage.sandbox,
        home=stage.home,
        tool=stage.sandbox.tool_path(tool) if tool else "",
        api_url=f"http://127.0.0.1:{stage.access.port}",
        api_key=key,
        connect=lambda: _connect(proxy),
        transcript=outputs[0],
        stderr=outputs[1],
        until=until,
        env=stage.agent_env,
        skills=stage.skills,
        recorded=replayer.first_request if replayer else None,
    )
    return with_solution(task, session.project, cell.eval) if variant.applies_solution else task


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


def _spend_from_transcript(session: Session, cell: Cell, record: AgentRun) -> None:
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


def _keep_patch(session: Session, cell: Cell, sandbox: Sandbox, record: AgentRun) -> None:
    """Adds the agent's changes, and the dependencies that it saw, to the record."""
    prepared = session.workspaces.prepare(cell)
    assert prepared.baseline and record.stop
    finished = record.stop.ending == "finished"
    secrets = session.secrets_of(cell)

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
