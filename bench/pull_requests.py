"""Recording a suite and replaying it in a pull request, with a provider that caches prompts."""

import json
import secrets
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.measure import CI_EVALS, once, show, write
from tests.support.model_server import Call, ModelServer, Reply

Trials = list[dict[str, Any]]

# A secret's value is in no fingerprint, so these differ between two jobs as their machines would.
MACHINE = 'secrets = ["TZ"]\nsetup_secrets = ["INSTALL"]\n'
# These are 26 hours apart, so they never have the same date.
_RECORDING_ZONE, _REPLAY_ZONE = "Etc/GMT+12", "Etc/GMT-14"
_BYTES_PER_TOKEN, _OUTPUT_TOKENS = 4, 300


def with_cache(
    script: Callable[[Call], Reply], name: Callable[[Call], str]
) -> Callable[[Call], Reply]:
    """A model that bills by a request's size. Its cache holds each trial's latest request."""
    latest: dict[str, int] = {}

    def answer(call: Call) -> Reply:
        size, cached = len(call.text) // _BYTES_PER_TOKEN, latest.get(name(call), 0)
        latest[name(call)], cached = size, min(size, cached)
        usage = {"input_tokens": size, "input_tokens_details": {"cached_tokens": cached}}
        usage["total_tokens"] = size + _OUTPUT_TOKENS
        if call.wire == "messages":
            usage = {
                "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": size - cached,
            }
        return replace(
            script(call), usage={"input_tokens": 0, "output_tokens": _OUTPUT_TOKENS} | usage
        )

    return answer


def record(project: Path, server: ModelServer, **env: str) -> Trials:
    """Commits a project as main, and runs it."""
    write(project, {".gitignore": "/results\n/agent-results.json\n"})
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com"]
    for command in (["init", "-qb", "main"], ["add", "-A"], [*identity, "commit", "-qm", "Start"]):
        once(["git", *command], project)
    return _run(project, server, [], TZ=_RECORDING_ZONE, **env)


def replay(base: Path, files: dict[str, str], server: ModelServer, **env: str) -> Trials:
    """Runs a change to a recorded project, on another day and with its own install."""
    project = write(shutil.copytree(base, base.with_name(secrets.token_hex(4))), files)
    return _run(project, server, ["--base", "main"], TZ=_REPLAY_ZONE, **env)


def _run(project: Path, server: ModelServer, flags: list[str], **env: str) -> Trials:
    # A secret this short can't be hidden, so a layer is named after it.
    env = {"INSTALL": secrets.token_hex(3), **server.environment, **env}
    once([CI_EVALS, "run", "--jobs", 2, *flags], project, **env)
    cells = json.loads(once([CI_EVALS, "show", "--json"], project).output)["cells"]
    stored = (json.loads(each.read_text()) for each in project.glob("results/**/attempt.json"))
    controls = {each["id"]: (each.get("replay") or {}).get("controls", 0) for each in stored}
    trials = (cell["trials"][0] | {"variant": cell["variant"]} for cell in cells)
    if failed := [each for cell in cells for each in cell["trials"] if each["status"] != "passed"]:
        sys.exit(f"A trial didn't run to its end: {failed[0]['reason']}")
    return [each | {"controls": controls[each["id"]]} for each in trials]


def show_replay(name: str, recorded: Trials, replayed: Trials) -> None:
    paid = sum(each["spent_usd"] for each in replayed) / sum(each["cost_usd"] for each in recorded)
    free, turns = (sum(each[key] for each in replayed) for key in ("replayed_turns", "steps"))
    forked = [each for each in replayed if each["fork"]]
    # A trial with live turns may get one more control afterwards.
    controls = sum(each["controls"] + bool(each["fork"]) for each in replayed) / len(replayed)
    figures = (
        f"{paid:.1%} of the dollars",
        f"{turns - free} of {turns} turns live",
        f"{len(forked)} of {len(replayed)} trials forked",
        f"at most {controls:.2f} controls a trial",
    )
    show(name, "; ".join(figures))
    for each in forked:
        fork = each["fork"]
        changes = [line[:110] for line in fork["diff"].splitlines() if line[:1] in "+-"]
        where = f"{each['variant']}, step {fork['step']} of {each['steps']}"
        print(f"  {where}{', noticed' * fork['noticed']}: {changes[:4]}", flush=True)
