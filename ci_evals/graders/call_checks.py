"""`tool` and `skill` checks: how often the agent made some call, and in what order."""

import json
import re
from collections.abc import Sequence

from ci_evals.graders.patterns import Searcher
from ci_evals.graders.protocol import GradingContext
from ci_evals.model.checks import CallCheck, Calls, SkillCheck
from ci_evals.model.tool_call import Call
from ci_evals.model.trial import CheckResult

_NAMES_SHOWN = 12
_RESULT_SHOWN = 300


def grade(context: GradingContext) -> list[CheckResult]:
    results, searcher = [], Searcher(context.timeout)
    for check in (each for each in context.cell.eval.checks if isinstance(each, CallCheck)):
        if not context.output.by_agent:
            results.append(check.skipped(_name(check), "Skipped for a solution."))
        elif context.cell.variant.without_skills and _needs_a_skill(check):
            results.append(check.skipped(_name(check), "Skipped, since there are no skills."))
        else:
            results.append(
                check.result(_name(check), _problem(check, context.output.calls, searcher))
            )
    return results


def _needs_a_skill(check: CallCheck) -> bool:
    loads = isinstance(check, SkillCheck) or check.tool in ("skill", "Skill")
    return loads or bool(check.after and check.after.skill)


def _name(check: CallCheck) -> str:
    order = (
        f"{word} {other}"
        for word, other in (("after", check.after), ("before", check.before))
        if other
    )
    return " ".join(["never"] * (check.max == 0) + [str(check.calls), *order])


def _problem(check: CallCheck, calls: Sequence[Call], searcher: Searcher) -> str | None:
    """Why the check fails, or None if it passes."""
    done = [each for each in calls if not each.failed or each.skills]

    def places(wanted: Calls) -> list[int]:
        # A script that fails may still have shown the model a skill.
        counted = ((at, each) for at, each in enumerate(done) if wanted.skill or not each.failed)
        return [at for at, each in counted if _matches(each, wanted, searcher)]

    start = min(places(check.after), default=len(done)) if check.after else -1
    end = min(places(check.before), default=len(done)) if check.before else len(done)
    fitting = places(check.calls)
    count = sum(start < at < end for at in fitting)
    if check.max is not None and count > check.max:
        return f"Such calls: {count}, where at most {check.max} may be."
    if count >= check.least:
        return None
    # A skill that could not be loaded is in no call's `skills`.
    tried = (
        Calls(tool="^skill$", args=re.escape(check.skill))
        if isinstance(check, SkillCheck)
        else check.calls
    )
    failed = [each for each in calls if each.failed and _matches(each, tried, searcher)]
    others = {"Out of order": len(fitting) - count, "Failed": len(failed)}
    names = dict.fromkeys(f"{e.tool} of {e.server}" if e.server else e.tool for e in done)
    return " ".join(
        [
            f"Such calls: {count}, where at least {check.least} must be.",
            *(f"{why}, and so not counted: {number}." for why, number in others.items() if number),
            f"The agent called {', '.join(list(names)[:_NAMES_SHOWN]) or 'no tool'}.",
            *(f"A failed call gave: {(each.result or '')[:_RESULT_SHOWN]}" for each in failed[:1]),
        ]
    )


def _matches(call: Call, wanted: Calls, searcher: Searcher) -> bool:
    def found(pattern: str | None, *texts: str) -> bool:
        return not pattern or any(searcher.find(pattern, each) is not None for each in texts)

    # A built-in tool also goes by its agent's own name, and an MCP tool by Claude Code's spelling.
    other = call.name if not call.server else call.tool
    if call.server and "mcp__" in (wanted.tool or ""):
        other = f"mcp__{call.server}__{call.tool}"
    return (
        (not wanted.skill or wanted.skill in call.skills)
        and found(wanted.tool, call.tool, other)
        and found(wanted.server and rf"\A(?:{wanted.server})\Z", *filter(None, [call.server]))
        and (
            not wanted.args
            or found(wanted.args, json.dumps(call.arguments, ensure_ascii=False, sort_keys=True))
        )
    )
