"""A Harbor task's tests/test.sh, and the reward that it writes."""

import json
import math
import secrets
import time
from statistics import fmean

from ci_evals.graders.protocol import GradingContext, Inconclusive
from ci_evals.model.eval import Verifier
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.commands import Output, require, run
from ci_evals.sandbox.protocol import IMAGE_USER, ROOT_USER
from ci_evals.sandbox.transfer import (
    Entry,
    archive,
    entries,
    unpack_script,
    with_runnable_scripts,
)

_LOGS = "/logs/verifier"


def grade(context: GradingContext) -> list[CheckResult]:
    """Copies the task's tests in, runs tests/test.sh, and reads its reward."""
    verifier, sandbox = context.cell.eval.grader(Verifier), context.sandbox
    assert verifier
    tests = with_runnable_scripts(entries(verifier.tests))
    logs = {
        "trajectory.json": context.output.trajectory,
        f"{context.cell.variant.agent}.txt": context.output.transcript,
    }
    # In this archive a file's time is its `order`, and the logs must not look older than the work.
    now = math.ceil(time.time())
    files = {f"tests/{path}": entry for path, entry in tests.items()}
    files |= {f"logs/agent/{name}": Entry(log, order=now) for name, log in logs.items() if log}
    # Whatever the agent left in these two places goes first.
    script = f"rm -rf /tests {_LOGS} && mkdir -p {_LOGS} && chmod 777 {_LOGS}"
    script += f" && {unpack_script(sandbox, '/')}"
    require(sandbox, script, "Copying the tests", stdin=archive(files), user=ROOT_USER)
    # The reward comes back on the same stream, after a line that the tests can't guess.
    divider = secrets.token_hex(16)
    script = f""""$(command -v bash || echo sh)" -c /tests/test.sh >{_LOGS}/{divider} 2>&1
tail -c 20000 {_LOGS}/{divider}; cd {_LOGS}
for name in reward.json reward.txt; do
  [ -f $name ] && echo {divider}$name && exec head -c 65536 $name
done"""
    timeout, user = verifier.timeout, verifier.user or IMAGE_USER
    output = run(sandbox, script, timeout=timeout, env=context.env, user=user)
    if output.code is None:
        raise Inconclusive(f"tests/test.sh took over {timeout:g} s.")
    log, found, written = output.stdout.rpartition(divider.encode())
    if not found:
        raise Inconclusive(f"tests/test.sh wrote no reward to {_LOGS}.\n{output.explanation()}")
    rewards = _rewards(written)
    score = rewards.get("reward", fmean(rewards.values()))
    passed = rewards["reward"] >= 1 if "reward" in rewards else min(rewards.values()) >= 1
    detail = "" if passed else Output(0, log, b"").explanation(2500)
    return [
        CheckResult(
            name=f"reward {score:g}", passed=passed, detail=detail, score=score, metrics=rewards
        )
    ]


def _rewards(written: bytes) -> dict[str, float]:
    name, _, text = written.decode(errors="replace").partition("\n")
    try:
        stated = json.loads(text) if name == "reward.json" else {"reward": float(text)}
        if stated and all(map(math.isfinite, stated.values())):
            return {key[:100]: float(value) for key, value in stated.items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    raise Inconclusive(f"{_LOGS}/{name} holds no reward: {text[:200]!r}")
