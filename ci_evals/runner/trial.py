"""A trial from start to store: the attempt is saved first, and then graded."""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from ci_evals.agents.atif import trajectory
from ci_evals.config.keys import absent_key
from ci_evals.errors import Interrupted, SandboxError, SetupError, StoreError
from ci_evals.gateway.ticket import Verdict
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Target
from ci_evals.model.trial import WHOSE_FAULT, Attempt, Grade, Trial, TrialSet, new_id, now
from ci_evals.runner.attempt import Traces, attempting
from ci_evals.runner.disk import save, shortage
from ci_evals.runner.grade import grade_in_place, grade_stored
from ci_evals.runner.install_faults import is_passing_trouble
from ci_evals.runner.lab import Lab
from ci_evals.runner.spare import Spare
from ci_evals.store.compression import compress
from ci_evals.store.layout import TRAJECTORY_FILE, TRANSCRIPT_FILE

_LONGEST_ANSWER = 100_000
_LONGEST_REASON = 4000
_LONGEST_COMMAND = 2000
_MOST_COMMANDS = 500


@dataclass(frozen=True)
class Slot:
    cell: Cell
    target: Target
    set: TrialSet
    number: int
    confirmation: bool = False


def run_trial(lab: Lab, slot: Slot, retrying: Callable[[Trial], None]) -> Trial:
    """Tries again, a bounded number of times, after a fault that isn't the agent's."""
    for _ in range(lab.context.settings.retries.trials):
        trial = _try_once(lab, slot)
        if not WHOSE_FAULT[trial.attempt.ending].retry or lab.context.stop.is_set():
            return trial
        retrying(trial)
    return _try_once(lab, slot)


def regrade(
    lab: Lab, cell: Cell, target: Target, attempt: Attempt, spare: Spare | None = None
) -> Trial:
    grade = grade_stored(lab, cell, attempt, target.grade_fingerprint, spare)
    if grade.status == "error" and lab.context.settings.retries.trials:
        if grade.judge_spend:
            _save_grade(lab, attempt, grade)
        grade = grade_stored(lab, cell, attempt, target.grade_fingerprint)
    _save_grade(lab, attempt, grade)
    return Trial(attempt, grade)


def _try_once(lab: Lab, slot: Slot) -> Trial:
    if complaint := shortage(lab.context):
        raise StoreError(complaint)
    with closing(Spare(lab.backend)) as spare:
        trial = _attempt(lab, slot, spare)
        if trial.attempt.ending == "finished" and not slot.target.in_place:
            return regrade(lab, slot.cell, slot.target, trial.attempt, spare)
        return trial


def _attempt(lab: Lab, slot: Slot, spare: Spare) -> Trial:
    """Stores the attempt, and its grade if that needs the attempt's own sandbox."""
    cell, traces = slot.cell, Traces(_reason_not_to_start(lab, slot.cell))
    begun = _blank_attempt(lab, slot)
    saved: Trial | None = None
    try:
        if traces.verdict is None:
            with attempting(lab, cell, slot.number, traces, spare) as sandbox:
                saved = Trial(_save(lab, cell, begun, traces), None)
                if slot.target.in_place and saved.attempt.ending == "finished":
                    fingerprint = slot.target.grade_fingerprint
                    grade = grade_in_place(lab, cell, saved.attempt, fingerprint, sandbox)
                    _save_grade(lab, saved.attempt, grade)
                    saved = Trial(saved.attempt, grade)
    except SandboxError as error:
        in_setup = isinstance(error, SetupError) and traces.transcript is None
        in_setup &= not is_passing_trouble(str(error))
        # An agent that has already failed gets no second chance from a fault that came after.
        if not (traces.verdict and WHOSE_FAULT[traces.verdict[0]].status == "failed"):
            traces.verdict = "setup_fault" if in_setup else "sandbox_fault", str(error)
    except StoreError:
        raise
    except Exception as error:
        # Whatever ends the run, what the attempt has spent is recorded.
        if not saved and traces.spend != ():
            traces.verdict = "sandbox_fault", f"ci-evals failed: {error!r}"
            if isinstance(error, Interrupted):
                traces.verdict = "interrupted", "The run was interrupted."
            _save(lab, cell, begun, traces)
        raise
    return saved or Trial(_save(lab, cell, begun, traces), None)


def _reason_not_to_start(lab: Lab, cell: Cell) -> Verdict | None:
    if verdict := lab.gateway.stopped(cell.variant):
        return verdict
    if names := absent_key(cell.variant.provider, lab.context.environment):
        return "account_refusal", f"{names} is not set."
    if cell.variant.model and lab.gateway.budget.used_up:
        return "run_usd", lab.gateway.budget.complaint
    return None


def _blank_attempt(lab: Lab, slot: Slot) -> Attempt:
    variant = slot.cell.variant
    return Attempt(
        id=new_id(),
        experiment=variant.experiment,
        variant=variant.name,
        eval=slot.cell.eval.name,
        agent=variant.agent,
        provider=variant.provider.name if variant.provider else None,
        model=variant.model,
        fingerprint=slot.target.attempt_fingerprint,
        set=slot.set,
        slot=slot.number,
        confirmation=slot.confirmation,
        sandbox=lab.backend.kind,
        limits=slot.cell.limits,
        started_at=now(),
        ending="interrupted",
    )


def _save(lab: Lab, cell: Cell, begun: Attempt, traces: Traces) -> Attempt:
    assert traces.verdict
    scrub, reading = lab.secrets.text, traces.reading
    attempt = begun.model_copy(
        update={
            "agent_version": traces.version,
            "duration_s": round(traces.duration, 3),
            "ending": traces.verdict[0],
            "reason": scrub(traces.verdict[1])[:_LONGEST_REASON],
            "turns": traces.turns,
            "retried_requests": traces.retries,
            "spend": traces.spend,
            "answer": scrub(reading.answer)[:_LONGEST_ANSWER],
            "commands": tuple(
                scrub(each)[:_LONGEST_COMMAND] for each in reading.commands[:_MOST_COMMANDS]
            ),
        }
    )
    files = dict(traces.files)
    if traces.transcript is not None:
        steps = json.dumps(trajectory(attempt, cell.eval.prompt, reading)).encode()
        files[TRANSCRIPT_FILE] = compress(traces.transcript)
        files[TRAJECTORY_FILE] = compress(lab.secrets.bytes(steps))
    save(lab.context, lab.store, lambda store: store.add(attempt, files))
    return attempt


def _save_grade(lab: Lab, attempt: Attempt, grade: Grade) -> None:
    save(lab.context, lab.store, lambda store: store.add_grade(attempt, grade))
