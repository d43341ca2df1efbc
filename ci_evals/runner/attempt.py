"""One go by the agent, in a fresh copy of the prepared workspace."""

import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from shlex import quote

from ci_evals.agents.protocol import Task
from ci_evals.agents.registry import agent_of
from ci_evals.agents.transcript import Reading
from ci_evals.config.keys import find_key
from ci_evals.errors import Interrupted, SandboxError
from ci_evals.gateway.prices import list_cost
from ci_evals.gateway.server import Door
from ci_evals.gateway.ticket import Ticket, Verdict
from ci_evals.gateway.tunnel import proxy_environment
from ci_evals.graders.sequence import tools_of
from ci_evals.model.cell import Cell
from ci_evals.model.trial import Spend, spend_cost
from ci_evals.model.variant import Variant
from ci_evals.runner.diff import unified_diff
from ci_evals.runner.disk import shortage
from ci_evals.runner.lab import Lab
from ci_evals.runner.layers import provide_tools
from ci_evals.runner.machine import furnish, home_of, lend_skills
from ci_evals.runner.outcome import Exit, ending_of
from ci_evals.runner.patch import encode_patch, take_patch
from ci_evals.runner.prepare import Prepared, prepare
from ci_evals.runner.solution import with_solution
from ci_evals.runner.spare import Spare
from ci_evals.sandbox.commands import Capture, last_words, run
from ci_evals.sandbox.protocol import Sandbox, Tool
from ci_evals.sandbox.scan import TooLarge
from ci_evals.store.compression import compress
from ci_evals.store.layout import DEPENDENCIES_FILE, DIFF_FILE, PATCH_FILE

LARGEST_TRANSCRIPT = 20 << 20


@dataclass
class Traces:
    """What an attempt has left so far. It outlives any failure, since it has been paid for."""

    verdict: Verdict | None = None
    version: str | None = None
    duration: float = 0.0
    turns: int = 0
    retries: int = 0
    spend: tuple[Spend, ...] | None = ()
    transcript: bytes | None = None
    reading: Reading = field(default_factory=Reading)
    files: dict[str, bytes] = field(default_factory=dict)


@contextmanager
def attempting(
    lab: Lab, cell: Cell, number: int, traces: Traces, spare: Spare
) -> Iterator[Sandbox]:
    """Runs the agent, then yields its sandbox for an eval that is graded in place."""
    tool = agent_of(cell.variant).tool(cell.variant)
    own = (tool,) if tool else ()
    # A grader that can't be installed should come to light before the agent is paid.
    provide_tools(lab, (*own, *tools_of(cell)))
    prepared = prepare(lab, cell)
    tools = (*own, *tools_of(cell)) if cell.eval.grade == "in-place" else own
    with closing(lab.backend.start(replace(prepared.spec, tools=tools))) as sandbox:
        traces.version = _version(lab, sandbox, tool) if tool else cell.variant.agent_version
        if cell.eval.machine:
            furnish(sandbox, cell, solved=cell.variant.agent == "reference")
        if cell.variant.model and cell.eval.grade == "clean" and not cell.eval.evidence:
            spare.prepare(replace(prepared.spec, tools=tools_of(cell)))
        _run_agent(lab, cell, sandbox, number, tool, traces)
        # A question is graded on its answer alone.
        if prepared.baseline and not cell.eval.evidence:
            sandbox.stop_processes()
            _keep_patch(lab, sandbox, prepared, traces)
        yield sandbox


def _version(lab: Lab, sandbox: Sandbox, tool: Tool) -> str | None:
    def read() -> str:
        output = run(sandbox, f"cat {quote(sandbox.tool_path(tool))}/version", timeout=60)
        return output.stdout.decode(errors="replace").strip()[:100]

    return str(lab.once.get(("version", tool.name), read)) or None


def _run_agent(
    lab: Lab, cell: Cell, sandbox: Sandbox, number: int, tool: Tool | None, traces: Traces
) -> None:
    variant = _as_the_eval_wants(cell)
    agent = agent_of(variant)
    service, ticket = agent.TRAITS.own_service, None
    if variant.model and not service:
        ticket = Ticket(variant, lab.gateway.budget, one_turn=cell.eval.one_turn)
    home = home_of(sandbox) if cell.eval.machine and tool else sandbox.home
    if cell.eval.skills and agent.TRAITS.skills:
        lend_skills(sandbox, cell.eval.skills, f"{home}/{agent.TRAITS.skills}")
    door = Door((*cell.eval.allow_hosts, *service), lab.gateway, ticket)
    listens = door.allow_hosts or (ticket and agent.TRAITS.sandboxed)
    port = sandbox.listen(door.serve) if listens else 0
    key = ticket.placeholder if ticket else ""
    if service and variant.provider:
        key = find_key(variant.provider, lab.context.environment) or ""
    transcript, stderr = Capture(LARGEST_TRANSCRIPT), Capture(1 << 16)
    started = time.monotonic()

    def elapsed() -> float:
        return max(0.0, time.monotonic() - started - (ticket.waited if ticket else 0))

    def until() -> bool:
        stopped = lab.context.stop.is_set() or bool(ticket and ticket.verdict)
        return stopped or elapsed() > variant.limits.timeout

    task = Task(
        variant=variant,
        prompt=cell.eval.prompt,
        number=number,
        sandbox=sandbox,
        home=home,
        tool=sandbox.tool_path(tool) if tool else "",
        api_url=f"http://127.0.0.1:{port}",
        api_key=key,
        connect=lambda: _connect(door),
        transcript=transcript,
        stderr=stderr,
        until=until,
        env=(proxy_environment(port) if door.allow_hosts else {})
        | ({"HOME": home} if tool else {}),
    )
    if variant.agent == "reference":
        task = with_solution(task, lab.project, cell.eval)
    try:
        code = agent.run(task)
        silence = ticket.silence() if ticket else 0.0
    finally:
        traces.duration = elapsed()
        traces.transcript = lab.secrets.bytes(transcript.content())
        traces.reading = agent.read(traces.transcript)
        if ticket:
            traces.spend = ticket.close(lab.context.stop)
            traces.turns, traces.retries = ticket.turns, ticket.retries
        elif variant.model:
            _spend_from_transcript(lab, cell, traces)
    if lab.context.stop.is_set() and code is None:
        raise Interrupted("Interrupted.")
    said = traces.reading.error or last_words(stderr.content(), 1500)
    exit = Exit(code, variant.limits.timeout, silence, said, tool is not None, traces.turns)
    if complaint := shortage(lab.context):
        raise SandboxError(complaint)
    traces.verdict = ending_of(exit, ticket)


def _as_the_eval_wants(cell: Cell) -> Variant:
    variant, eval = cell.variant, cell.eval
    return replace(
        variant,
        limits=cell.limits,
        system_prompt=variant.system_prompt or eval.system_prompt,
        mcp_servers={**eval.mcp_servers, **variant.mcp_servers},
    )


def _connect(door: Door) -> socket.socket:
    ours, theirs = socket.socketpair()
    threading.Thread(target=door.serve, args=(theirs,), daemon=True).start()
    return ours


def _spend_from_transcript(lab: Lab, cell: Cell, traces: Traces) -> None:
    """With no gateway in the path, the agent's own word is all that there is."""
    variant = cell.variant
    assert variant.provider and variant.model
    traces.turns = len(traces.reading.steps)
    spend = []
    for name, usage in traces.reading.usage.items():
        model = name or variant.model
        cost = list_cost(variant.provider.name, model, usage)
        spend.append(Spend(model=model, requests=traces.turns, usage=usage, list_cost_usd=cost))
        lab.gateway.budget.charge(spend_cost(spend[-1], variant.model, variant.pricing) or 0)
    traces.spend = tuple(spend) or None


def _keep_patch(lab: Lab, sandbox: Sandbox, prepared: Prepared, traces: Traces) -> None:
    assert prepared.baseline and traces.verdict
    finished = traces.verdict[0] == "finished"
    try:
        patch = take_patch(sandbox, prepared.baseline, lab.context.folder, lab.keys.bytes)
    except TooLarge as size:
        if finished:
            traces.verdict = "oversized", f"The agent's changes come to {size}."
        return
    traces.files[PATCH_FILE] = encode_patch(patch)
    traces.files[DIFF_FILE] = lab.secrets.bytes(unified_diff(patch, prepared.baseline))
    if prepared.dependencies:
        listed = json.dumps(prepared.dependencies, sort_keys=True).encode()
        traces.files[DEPENDENCIES_FILE] = compress(lab.secrets.bytes(listed))
