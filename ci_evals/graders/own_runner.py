"""Running a test runner of our own, and reading the report that it writes."""

import json
import secrets
from collections.abc import Callable, Mapping
from shlex import quote
from typing import Any

from ci_evals.graders.protocol import GradingContext, Inconclusive, OutOfTime
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.transfer import Entry, put

_LARGEST_REPORT = 32 << 20


def run_tests(
    context: GradingContext,
    runner: str,
    files: Mapping[str, str],
    script: str,
    results_of: Callable[[Any], list[CheckResult]],
) -> list[CheckResult]:
    """Runs a test runner, and returns what `results_of` makes of its report.

    `script` finds `files` in the folder $OWN, and must write $OWN/report.json.
    """
    # Unguessable, so that nothing which the agent left can be waiting there.
    folder = f"{context.sandbox.scratch}/{secrets.token_hex(8)}"
    put(context.sandbox, folder, {name: Entry(text.encode()) for name, text in files.items()})
    output = context.run(f"OWN={quote(folder)}\n{script}", {"NO_COLOR": "1"})
    if output.code is None:
        raise OutOfTime(runner, context.timeout)
    env = {"PATH": context.sandbox.system_path}
    report = context.run(f"cat {quote(folder)}/report.json", env, limit=_LARGEST_REPORT)
    try:
        results = results_of(json.loads(report.stdout))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise Inconclusive(
            f"{runner} ended without a report.\n{output.explanation()}".strip()
        ) from None
    if not results:
        raise Inconclusive(f"{runner} executed no test.")
    if output.code and all(each.passed for each in results):
        results.append(CheckResult(name=runner, passed=False, detail=output.explanation()))
    return results
