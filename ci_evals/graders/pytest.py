"""EVAL.py, under a pytest that the agent never saw."""

from shlex import quote
from typing import Any

from ci_evals.graders import guest
from ci_evals.graders.own_runner import run_tests
from ci_evals.graders.protocol import GradingContext, Inconclusive
from ci_evals.model.eval import PYTEST_FILE
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.tools import pip_tool

_NO_PYTHON = f"{PYTEST_FILE} needs python3, which the sandbox lacks. Set `image` in eval.toml."

# The last pytest for Python 3.9, and what it needs there, since the eval chooses the Python.
TOOL = pip_tool(
    "pytest", "pytest==8.4.2", "iniconfig==2.1.0", "exceptiongroup==1.3.0", "tomli==2.2.1"
)


def grade(context: GradingContext) -> list[CheckResult]:
    conftest = "" if "conftest.py" in context.cell.eval.hidden else "--noconftest"
    script = (
        f"command -v python3 >/dev/null || {{ echo {quote(_NO_PYTHON)}; exit 1; }}\n"
        f'python3 -I -B "$OWN/run.py" {quote(context.sandbox.tool_path(TOOL))} "$OWN" {conftest}'
    )
    files = {"run.py": guest.source("run_pytest.py"), "pytest.ini": "[pytest]\n"}
    return run_tests(context, "pytest", files, script, _results)


def _results(report: Any) -> list[CheckResult]:
    if report["unloadable"]:
        text = report["unloadable"][0].strip()
        cause = text.rpartition("\n")[2].removeprefix("E ").strip()
        raise Inconclusive(f"pytest could not load {PYTEST_FILE}: {cause}\n{text}")
    return [CheckResult(**test) for test in report["tests"]]
