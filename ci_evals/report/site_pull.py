"""The report's data on a plan: the base against the change."""

from dataclasses import asdict

from ci_evals.analysis.summary import Summary
from ci_evals.report.findings import broken_setups, eval_lines, unfinished_lines
from ci_evals.report.headline import headline
from ci_evals.report.replay import fork_in_words, replay_in_brief, short_diff, unseen_files
from ci_evals.report.results_json import Json
from ci_evals.report.summary import variant_lines


def pull_data(summary: Summary) -> Json:
    assessment = summary.assessment
    bases = {head.id: base.id for cell in assessment.cells for base, head in cell.slots}
    title, money = headline(summary)
    return {
        "title": title,
        "money": money,
        "base": assessment.plan.base,
        "replayed": replay_in_brief(assessment),
        "unseen": unseen_files(assessment),
        "moved": summary.moved,
        "setups": list(map(asdict, broken_setups(summary))),
        "unfinished": [[e.variant, e.eval, e.status, e.reason] for e in unfinished_lines(summary)],
        "variants": list(map(asdict, variant_lines(summary))),
        "cells": [
            asdict(line)
            | {
                "fork": line.fork and [fork_in_words(line.fork), short_diff(line.fork)],
                "base_trial": bases.get(line.trial or ""),
            }
            for line in eval_lines(summary)
        ],
    }
