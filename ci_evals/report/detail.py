"""All that is known about one trial: its steps, patch and grader output."""

import json
from typing import Any

from ci_evals.analysis.slots import as_last_graded
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.trial import Fork, Trial
from ci_evals.model.variant import Pricing
from ci_evals.report.console import Console
from ci_evals.report.replay import describe_fork
from ci_evals.report.results_json import Json, trial_json
from ci_evals.report.words import dollars, duration
from ci_evals.results.cells import all_histories, cell_results
from ci_evals.store.compression import decompress
from ci_evals.store.layout import DIFF_FILE, SERVICES_FILE, TRAJECTORY_FILE
from ci_evals.store.store import Store
from ci_evals.suite.project import Project

_LONGEST_TEXT = 4000
_LONGEST_DIFF = 300_000
_MOST_STEPS = 500
DETAIL_FILES = (DIFF_FILE, SERVICES_FILE, TRAJECTORY_FILE)


def find_trial(project: Project, store: Store, trial_id: str) -> Json:
    """The steps, patch and grader output of one trial of any version of the selected cells."""
    for cell in cell_results(project, store):
        target = cell.shown.target
        versions = all_histories(
            Cell(project.variants[cell.variant], project.evals[cell.eval]), target, store
        )
        for history in (each for each in versions if each.attempt.id == trial_id):
            store.fetch([history.attempt], DETAIL_FILES)
            return trial_detail(store, as_last_graded(history, target), target.pricing)
    raise UsageError(
        f"There is no trial `{trial_id}`. `ci-evals show --trials` lists the current ones, and "
        "`ci-evals pull` brings in a pull request's."
    )


def trial_detail(store: Store, trial: Trial, pricing: Pricing | None) -> Json:
    diff = store.read(trial.attempt, DIFF_FILE)
    return trial_record(trial, pricing) | {
        "diff": None if diff is None else _truncate(diff.decode(errors="replace"), _LONGEST_DIFF),
        "transcript": _steps(store, trial),
        "services_log": _services_log(store, trial),
    }


def trial_record(trial: Trial, pricing: Pricing | None) -> Json:
    """The details of a trial that can be had without reading its attachments."""
    return trial_json(trial, pricing) | {
        "variant": trial.attempt.variant,
        "eval": trial.attempt.eval,
        "started_at": trial.attempt.started_at.isoformat(),
        "commit": trial.attempt.commit,
        "answer": _truncate(trial.attempt.answer, 5 * _LONGEST_TEXT),
        "checks": [check.model_dump() for check in (trial.grade.checks if trial.grade else ())],
        "grading_services_log": trial.grade.services_log if trial.grade else "",
    }


def _services_log(store: Store, trial: Trial) -> str | None:
    stored = store.read(trial.attempt, SERVICES_FILE)
    try:
        return None if stored is None else decompress(stored).decode(errors="replace")
    except ValueError:
        return f"{SERVICES_FILE} is damaged."


def _steps(store: Store, trial: Trial) -> list[Json]:
    if trial.attempt.pruned:
        return [_notice("This trial's steps and patch were pruned.")]
    stored = store.read(trial.attempt, TRAJECTORY_FILE)
    try:
        steps = json.loads(decompress(stored))["steps"] if stored is not None else []
        shown = [_step(each) for each in steps[:_MOST_STEPS]]
        if len(steps) > _MOST_STEPS:
            more = f"{len(steps) - _MOST_STEPS:,} more steps are only in {TRAJECTORY_FILE}."
            shown.append(_notice(more))
        return shown
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return [_notice(f"{TRAJECTORY_FILE} is damaged.")]


def _notice(message: str) -> Json:
    return {"source": "system", "message": message, "calls": []}


def _step(step: Any) -> Json:
    results = {
        each["source_call_id"]: each["content"]
        for each in step.get("observation", {}).get("results", ())
    }
    calls = [
        {
            "name": str(call["function_name"]),
            "input": _truncate(
                str(call["arguments"].get("command") or json.dumps(call["arguments"]))
            ),
            "output": _truncate(str(results.get(call["tool_call_id"], ""))),
        }
        for call in step.get("tool_calls", ())
    ]
    source = "subagent" if step.get("extra", {}).get("subagent") else str(step["source"])
    return {"source": source, "message": _truncate(str(step["message"])), "calls": calls}


def _truncate(text: str, length: int = _LONGEST_TEXT) -> str:
    more = len(text) - length
    return f"{text[:length]}\n[{more:,} more characters]" if more > 0 else text


def print_detail(console: Console, detail: Json) -> None:
    console.say(f"{detail['status']}  {detail['variant']} · {detail['eval']} #{detail['slot']}")
    usage = ", ".join(f"{count:,} {name}" for name, count in (detail["usage"] or {}).items())
    console.say(
        f"{duration(detail['duration_s'])}, cost {dollars(detail['cost_usd'])}, "
        f"tokens: {usage or 'unknown'}"
    )
    if detail["metrics"]:
        figures = {"score": detail["score"], **detail["metrics"]}
        console.say(", ".join(f"{name} {value:.3g}" for name, value in figures.items()))
    if detail["reason"] and not detail["checks"]:
        console.say(detail["reason"])
    if detail["replayed_turns"] or detail["fork"]:
        spent = dollars(detail["spent_usd"])
        console.say(
            f"Replayed {detail['replayed_turns']} of {detail['steps']} turns, and spent {spent}."
        )
    if detail["fork"]:
        fork = Fork(**detail["fork"])
        console.say(f"\nFork {describe_fork(fork)}\n    {_indented(fork.diff)}")
    console.say("\nSteps")
    for step in detail["transcript"]:
        if step["message"]:
            console.say(f"  {step['source']}: {_indented(step['message'])}")
        for call in step["calls"]:
            console.say(f"  {call['name']}: {_indented(call['input'])}")
            console.say(f"    → {_indented(call['output'])}")
    if detail["answer"]:
        console.say(f"\nAnswer\n    {_indented(detail['answer'])}")
    if detail["blocked_hosts"]:
        console.say(f"\nBlocked hosts\n  {', '.join(detail['blocked_hosts'])}")
    if detail["services_log"]:
        console.say(f"\nServices\n    {_indented(detail['services_log'])}")
    if detail["grading_services_log"]:
        console.say(f"\nServices in grading\n    {_indented(detail['grading_services_log'])}")
    console.say(f"\nPatch\n{detail['diff'] or '  none'}\n\nGraders")
    for check in detail["checks"]:
        text = f"\n    {_indented(check['detail'])}" if check["detail"] else ""
        console.say(f"  {'passed' if check['passed'] else 'failed'}  {check['name']}{text}")


def _indented(text: str) -> str:
    return text.strip().replace("\n", "\n    ")
