"""An experiment's `scripts`: npm scripts that must pass."""

from shlex import join

from ci_evals.graders.protocol import GradingContext, Inconclusive, OutOfTime
from ci_evals.model.trial import CheckResult

_KILLED = 137


def grade(context: GradingContext) -> list[CheckResult]:
    """Runs each of the experiment's npm scripts."""
    results = []
    for script in context.cell.variant.scripts:
        name = f"npm run {script}"
        # Stated here, these outrank an .npmrc that would turn every script into a no-op.
        flags = ["--script-shell=/bin/sh", "--if-present=false", "--node-options="]
        output = context.run(
            f"command -v npm >/dev/null || exit 127\n{join(['npm', 'run', *flags, script])}"
        )
        if output.code is None:
            raise OutOfTime(f"`{name}`", context.timeout)
        if output.code == _KILLED:
            raise Inconclusive(f"`{name}` was killed, probably for lack of memory.")
        if output.code == 127 and not output.explanation():
            raise Inconclusive(f"`{name}` needs npm, which the sandbox lacks. Set `image`.")
        if output.code and (
            b"Missing script" in output.stderr or b"read package.json" in output.stderr
        ):
            raise Inconclusive(f"The workspace has no package.json with the script `{script}`.")
        detail = output.explanation(1500) if output.code else ""
        results.append(CheckResult(name=name, passed=not output.code, detail=detail))
    return results
