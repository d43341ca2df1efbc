"""EVAL.ts and EVAL.tsx, under a Vitest that the agent never saw."""

import json
import re
from dataclasses import replace
from shlex import quote
from typing import Any

from ci_evals.graders import guest
from ci_evals.graders.agent_eval import agent_eval_support
from ci_evals.graders.own_runner import run_tests
from ci_evals.graders.protocol import GradingContext, Inconclusive
from ci_evals.model.eval import VITEST_FILES
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.tools import npm_tool

_CONFIG = """import { fileURLToPath } from "node:url";
const config = %s;
const helper = fileURLToPath(new URL("agent-eval.mjs", import.meta.url));
config.test.setupFiles = [helper];
export default { ...config, resolve: { alias: { "@vercel/agent-eval/eval": helper } } };
"""
_STACK_LINE = re.compile(r"\n\s+at (?!.*EVAL\.tsx?:).*")
TOOL = npm_tool("vitest", "vitest@4.1.12", "vite@7.3.8")


def grade(context: GradingContext) -> list[CheckResult]:
    """Runs the eval's test files under our own Vitest and its own configuration."""
    folder = context.sandbox.tool_path(TOOL)
    milliseconds = int(context.timeout * 1000)
    # Every setting that Vite would look for in the workspace is stated, so that it doesn't look.
    config = {
        "root": context.sandbox.workspace,
        "cacheDir": f"{context.sandbox.scratch}/vite",
        "envDir": False,
        "css": {"postcss": {}},
        "esbuild": {"jsx": "automatic", "tsconfigRaw": "{}"},
        "server": {"watch": None},
        "test": {
            "include": [name for name in VITEST_FILES if name in context.cell.eval.hidden],
            "cache": False,
            # A busy machine must not fail a test; the grader's own time limit still holds.
            "testTimeout": milliseconds,
            "hookTimeout": milliseconds,
        },
    }
    script = (
        f'{quote(folder)}/run run --config "$OWN/vitest.config.mjs" --configLoader native '
        '--reporter default --reporter json --outputFile.json "$OWN/report.json"'
    )
    files = {
        "vitest.config.mjs": _CONFIG % json.dumps(config),
        "agent-eval.mjs": guest.source("agent-eval.mjs"),
    }
    with agent_eval_support(context) as env:
        return run_tests(
            replace(context, env={**context.env, **env}), "Vitest", files, script, _results
        )


def _results(report: Any) -> list[CheckResult]:
    results = []
    for file in report["testResults"]:
        name = file["name"].rpartition("/")[2]
        if file["status"] == "failed" and not file["assertionResults"]:
            raise Inconclusive(f"Vitest could not load {name}: {file['message']}")
        executed = [
            CheckResult(
                name=test["fullName"].strip(),
                passed=test["status"] == "passed",
                detail=_STACK_LINE.sub("", "\n".join(test["failureMessages"] or ())),
                skipped=bool(test.get("meta", {}).get("skippedForSolution")),
            )
            for test in file["assertionResults"]
            if test["status"] in ("passed", "failed")
        ]
        if file["status"] == "failed" and all(each.passed for each in executed):
            detail = file["message"] or "A hook failed."
            executed.append(CheckResult(name=name, passed=False, detail=detail))
        results += executed
    return results
