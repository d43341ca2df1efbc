"""What was replayed, what that saved, and where agents noticed a change."""

from collections import defaultdict
from dataclasses import dataclass

from ci_evals.analysis.assessment import Assessment, CellAssessment
from ci_evals.analysis.summary import Summary
from ci_evals.model.trial import Fork
from ci_evals.report.words import first_lines, plural, sum_of

_DIFF_LINES = 8


@dataclass(frozen=True)
class ForkLine:
    """Trials of one cell that stopped at the same place, in a run that may only replay."""

    variant: str
    eval: str
    trials: int
    where: str
    diff: str


def replay_in_brief(assessment: Assessment) -> str:
    """A sentence or two on the plan's replays, or nothing if it had none."""
    replays = {each.id: each for cell in assessment.cells for each in cell.head.replays}.values()
    newest = assessment.plan.newest_known
    # Without a base, those of earlier runs are simply stored trials.
    own = [each for each in replays if assessment.plan.base or not newest or each.time > newest]
    if not own:
        return ""
    turns, whole = sum(each.turns for each in own), sum(each.of_turns for each in own)
    saved = assessment.saved_by_replay
    saving = f", which saved {sum_of(saved)}" if saved.known else ""
    forked = sum(each.fork is not None for each in own)
    return (
        f"Replayed {turns:,} of {plural(whole, 'turn')}{saving}. {forked:,} of "
        f"{plural(len(own), 'replayed trial')} noticed a change."
    )


def unseen_files(assessment: Assessment) -> list[str]:
    """The changed files whose every cell replayed all of its trials to the end."""
    unseen: dict[str, bool] = defaultdict(lambda: True)
    for cell in assessment.cells:
        score = cell.head
        free = [each for each in score.replays if each.turns == each.of_turns and not each.fork]
        for path in cell.planned.changed_files:
            of_product = not path.endswith(".toml") and cell.planned.change == "compared"
            unseen[path] &= of_product and score.complete and len(free) == score.count.scored
    return sorted(path for path in unseen if unseen[path])


def first_fork(cell: CellAssessment) -> Fork | None:
    """The fork of the cell's first failed trial that has one, or else of any."""
    forked = sorted((e for e in cell.head.replays if e.fork), key=lambda each: not each.failed)
    return forked[0].fork if forked else None


def fork_in_words(fork: Fork) -> str:
    if not fork.step:
        return "in its first request"
    return f"at step {fork.step}" + (
        f", in “{first_lines(fork.command, 120)}”" if fork.command else ""
    )


def short_diff(fork: Fork) -> str:
    return "\n".join(fork.diff.splitlines()[:_DIFF_LINES])


def fork_lines(summary: Summary) -> list[ForkLine]:
    counts: dict[tuple[str, str, str, str], int] = defaultdict(int)
    for attempt in (each.attempt for each in summary.stopped):
        fork = attempt.replay.fork if attempt.replay else None
        where = f"forked {fork_in_words(fork)}" if fork else attempt.reason
        counts[attempt.variant, attempt.eval, where, short_diff(fork) if fork else ""] += 1
    return [
        ForkLine(v, e, count, where, diff) for (v, e, where, diff), count in sorted(counts.items())
    ]


def replay_only_headline(summary: Summary) -> str:
    forked = sum(bool(t.attempt.replay and t.attempt.replay.fork) for t in summary.stopped)
    scored = [cell.head.count for cell in summary.assessment.cells]
    passed, whole = sum(each.passed for each in scored), sum(each.scored for each in scored)
    rest = len(summary.stopped) - forked
    return (
        f"{plural(forked, 'trial')} noticed a change. {passed:,} of the {whole:,} with a score "
        "passed." + (f" {rest:,} more need a model for another reason." if rest else "")
    )
