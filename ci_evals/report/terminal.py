"""Plans and summaries in the terminal."""

from collections.abc import Sequence
from textwrap import indent

from ci_evals.analysis.assessment import Summary
from ci_evals.analysis.pairs import LOOKS
from ci_evals.model.plan import Plan, PlannedCell
from ci_evals.report import findings, replay
from ci_evals.report import summary as lines
from ci_evals.report.comparison import describe_gain
from ci_evals.report.console import Console
from ci_evals.report.summary import headline
from ci_evals.report.words import cost_range, dollars, duration, first_lines, percent, plural

_FILES_SHOWN = 3


def plan_in_brief(plan: Plan) -> str:
    """A plan's work, cost and time, in a sentence or three."""
    cells = (*plan.cells, *plan.base_cells)
    if not plan.has_work:
        if not plan.cells:
            return "Nothing to run: " + (
                "no eval is affected." if plan.base else "there are no cells."
            )
        return f"Nothing to run: all trials of {plural(len(plan.cells), 'cell')} are stored."
    trials = sum(each.trials + each.confirmations for each in cells)
    work = [f"{plural(trials, 'trial')} to run"]
    if plan.replayable:
        work.append(f"{plan.replayable:,} of which can replay")
    if regrades := sum(each.regrades for each in cells):
        work.append(f"{regrades:,} to regrade")
    if reused := sum(each.action == "reuse" and not each.shard for each in plan.cells):
        work.append(f"{plural(reused, 'cell')} reused")
    cost = cost_range(plan.least_cost_usd, plan.estimated_cost_usd)
    text = f"{', '.join(work)}. Estimated cost: {cost}."
    if plan.hold == "untrusted":
        return f"{text} This run has no keys, so the evals run after merge."
    if plan.hold == "label":
        return f"{text} It waits for the label that ci-evals.toml names under [workflow]."
    if plan.hold == "budget":
        return f"{text} That is above `run_usd` ({dollars(plan.budget_usd)}), so it needs approval."
    time = duration(max(10, plan.estimated_seconds))
    return f"{text} About {time} in {plural(len(plan.shards), 'shard')}."


def print_plan(console: Console, plan: Plan) -> None:
    rows = [_row(cell, "") for cell in plan.cells if plan.base or cell.action != "reuse"]
    rows += [_row(cell, " (base)") for cell in plan.base_cells]
    rows += [["remove", cell.variant, cell.eval, "", "", "", ""] for cell in plan.removed]
    if rows:
        console.table(["Action", "Variant", "Eval", "Trials", "Estimate", "Why", "Changed"], rows)
        console.say()
    console.say(plan_in_brief(plan))
    if plan.gate and any(cell.change == "compared" and cell.shard for cell in plan.cells):
        first, second = (2 * each for each in LOOKS["fresh"])
        console.say(
            f"Confirming a fall would add {first} trials of that cell, or at most {second}."
        )


def _row(cell: PlannedCell, side: str) -> list[str]:
    files = _first_files(cell.changed_files)
    cost = cost_range(cell.least_cost_usd if cell.replayable else None, cell.estimated_cost_usd)
    return [cell.action + side, cell.variant, cell.eval, str(cell.trials), cost, cell.reason, files]


def print_summary(console: Console, summary: Summary) -> None:
    plan = summary.assessment.plan
    console.say(" · ".join(headline(summary)))
    if plan.hold:
        console.say(plan_in_brief(plan) if plan.hold == "untrusted" else summary.approval)
        return
    has_base = plan.base or summary.assessment.verdicts
    if variants := lines.variant_lines(summary):
        rows = [
            [
                each.name,
                each.tier,
                str(each.evals),
                f"{each.base} → {each.head}" if has_base else each.head,
                each.verdict,
            ]
            for each in variants
        ]
        console.table(
            ["Variant", "Tier", "Evals", "Base → now" if has_base else "Pass rate", ""], rows
        )
    if brief := replay.replay_summary(summary.assessment):
        console.say(brief)
    _print_unseen(console, summary)
    for name, rate in summary.below_minimum.items():
        console.say(f"Under `min_pass_rate`: {name}, with {percent(rate)} of the whole suite")
    for pair in summary.baselines:
        console.say(f"{pair.names[1]} against its baseline {pair.names[0]}: {describe_gain(pair)}")
    if summary.moved:
        console.say(f"Versions that moved: {', '.join(summary.moved)}")
    for setup in findings.broken_setups(summary):
        console.say(f"Broken setup: {', '.join(setup.evals)}\n{indent(setup.explanation, '  ')}")
    for each in findings.eval_lines(summary, "finding"):
        console.say(
            f"Worse: {each.eval} with {each.variant}, {each.base} → {each.head}, {each.status}"
        )
        if each.fork:
            console.say(f"  Noticed {replay.describe_fork(each.fork)}")
    unfinished = findings.unfinished_lines(summary)
    for each in unfinished[:20]:
        console.say(f"Incomplete: {each.eval} with {each.variant}: {first_lines(each.reason)}")
    if len(unfinished) > 20:
        console.say(f"…and {len(unfinished) - 20} more.")
    for problem in summary.problems:
        console.say(f"Refused from a bundle: {problem}")
    if any(cell.set.supersedes for cell in plan.cells if cell.shard):
        console.say("These trials supersede an earlier set.")


def print_replay_only(console: Console, summary: Summary) -> None:
    """What a run that may only replay found: each fork, with what the agent saw differently."""
    console.say(replay.replay_only_headline(summary))
    for fork in replay.fork_lines(summary):
        console.say(
            f"{fork.eval} with {fork.variant}, {plural(fork.trials, 'trial')}: {fork.where}"
        )
        if fork.diff:
            console.say(indent(fork.diff, "    "))
    _print_unseen(console, summary)
    for each in findings.eval_lines(summary, "finding"):
        reason = first_lines(each.reason)
        console.say(f"Worse: {each.eval} with {each.variant}, {each.base} → {each.head}. {reason}")


def _print_unseen(console: Console, summary: Summary) -> None:
    if unseen := replay.unseen_files(summary.assessment):
        console.say(
            f"No trial saw a change in {_first_files(unseen)}, so the evals don't cover it beyond "
            "what their graders run."
        )


def _first_files(paths: Sequence[str]) -> str:
    more = len(paths) - _FILES_SHOWN
    return ", ".join(paths[:_FILES_SHOWN]) + (f" and {more} more" if more > 0 else "")
