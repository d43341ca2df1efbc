"""What tests that were written for @vercel/agent-eval expect to find."""

import json
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from ci_evals.errors import CiEvalsError
from ci_evals.graders.judge_checks import readable, rule_on_work
from ci_evals.graders.protocol import AttemptOutput, GradingContext
from ci_evals.model.tool_call import BUILT_IN_TOOLS, Call
from ci_evals.sandbox.transfer import Entry, put_over

FOLDER = "__agent_eval__"
_LARGEST_REQUEST = 1 << 20
_KINDS = (*(each for each in BUILT_IN_TOOLS if each != "skill"), "unknown")


@contextmanager
def agent_eval_support(context: GradingContext) -> Iterator[dict[str, str]]:
    """Gives the tests agent-eval's files and judge for the block.

    Yields the variables that guest/agent-eval.mjs reads.
    """
    hidden = context.cell.eval.hidden
    env = {"CI_EVALS_BY_AGENT": "1" if context.output.by_agent else ""}
    with _judge_port(context) as port:
        results = json.dumps({"o11y": observations(context.output)}).encode()
        files = {"results.json": Entry(results), "transcript.txt": Entry(context.output.transcript)}
        put_over(context.sandbox, {f"{FOLDER}/{name}": entry for name, entry in files.items()})
        yield env | {"CI_EVALS_JUDGE_PORT": str(port)}
    if not any(path.startswith(f"{FOLDER}/") for path in hidden):
        put_over(context.sandbox, {}, [FOLDER])


@contextmanager
def _judge_port(context: GradingContext) -> Iterator[int]:
    """A port in the sandbox on which tests can ask the judge.

    The judge stays on the host with its key. A test sends it one line of JSON, and gets one.
    """
    if not context.cell.eval.judged:
        yield 0
        return
    failures: list[CiEvalsError] = []
    # The graders' own files would tell the judge what to find.
    with readable(context) as whole:
        workspace = whole.without(context.cell.eval.hidden)

        def serve(connection: socket.socket) -> None:
            with connection, suppress(OSError, ValueError, LookupError, TypeError):
                asked = json.loads(connection.makefile("rb").readline(_LARGEST_REQUEST))
                subject = workspace if asked["subject"] == "environment" else None
                try:
                    if not failures:
                        ruling = rule_on_work(context, str(asked["criterion"]), subject)
                        connection.sendall(json.dumps(asdict(ruling)).encode() + b"\n")
                except CiEvalsError as failure:
                    failures.append(failure)

        try:
            yield context.sandbox.listen(serve)
        finally:
            # Whatever the tests made of a missing verdict, it isn't the agent's doing.
            if failures:
                raise failures[0]


def observations(output: AttemptOutput) -> dict[str, Any]:
    """What the agent did, in the shape of agent-eval's `o11y`."""
    kinds = [(_kind(each), each) for each in output.calls]
    counts = Counter(kind for kind, _ in kinds)

    def paths(*wanted: str) -> list[str]:
        return list(dict.fromkeys(p for kind, each in kinds if kind in wanted for p in each.paths))

    return {
        "totalTurns": output.turns,
        "toolCalls": {kind: counts[kind] for kind in _KINDS},
        "totalToolCalls": len(kinds),
        "webFetches": [
            {"url": e.arguments.get("url", "")} for kind, e in kinds if kind == "web_fetch"
        ],
        "filesRead": paths("file_read"),
        "filesModified": paths("file_write", "file_edit"),
        "shellCommands": [{"command": command} for command in output.commands],
        "errors": [],
        "thinkingBlocks": output.thoughts,
    }


def _kind(call: Call) -> str:
    return call.tool if call.tool in _KINDS and not call.server else "unknown"
