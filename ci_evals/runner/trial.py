"""A trial from start to store: the attempt is saved first, and then graded."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from ci_evals.agents.atif import trajectory
from ci_evals.config.secrets import missing_key
from ci_evals.errors import Interrupted, SandboxError, ServerError, SetupError, StoreError
from ci_evals.gateway.ticket import Stop
from ci_evals.model.cell import Cell
from ci_evals.model.eval import HarborTask
from ci_evals.model.plan import Target
from ci_evals.model.trial import WHOSE_FAULT, Attempt, Grade, Trial, TrialSet, new_id, now
from ci_evals.runner.attempt import AttemptRecord, agent_at_work
from ci_evals.runner.disk import save, shortage
from ci_evals.runner.grade import grade_in_place, grade_stored
from ci_evals.runner.mcp import BrokenByChange, require_servers
from ci_evals.runner.session import Session
from ci_evals.store.compression import compress
from ci_evals.store.layout import TRAJECTORY_FILE, TRANSCRIPT_FILE
from ci_evals.workspace.install_faults import is_passing_trouble

# The endings after which Harbor still runs a task's verifier.
_HARBOR_GRADES = ("exit_code", "timeout", "max_turns", "trial_usd", "context_overflow")
_LONGEST_ANSWER = 100_000
_LONGEST_REASON = 4000
_LONGEST_COMMAND = 2000
_MOST_COMMANDS = 500


@dataclass(frozen=True)
class Slot:
    """One numbered place in a set of a cell, which one trial is to fill."""

    cell: Cell
    target: Target
    set: TrialSet
    number: int
    confirmation: bool = False
    base: Cell | None = None
    """The cell at the base, if this slot is of a change that is compared with it."""


def run_trial(session: Session, slot: Slot, retrying: Callable[[Trial], None]) -> Trial:
    """Fills a slot. After a fault that isn't the agent's, it tries up to `retries.trials` more."""
    retries_left = session.project.settings.retries.trials
    while True:
        if complaint := shortage(session.context):
            raise StoreError(complaint)
        record = AttemptRecord(_reason_not_to_start(session, slot.cell))
        trial = _attempt_and_save(session, slot, record)
        if trial.attempt.own_status is None and not slot.target.in_place:
            return grade_and_save(session, slot.cell, slot.target, trial.attempt)
        worth_retrying = WHOSE_FAULT[trial.attempt.ending].retry and not record.lasting_fault
        if not (worth_retrying and retries_left) or session.context.stop.is_set():
            return trial
        retries_left -= 1
        retrying(trial)


def grade_and_save(session: Session, cell: Cell, target: Target, attempt: Attempt) -> Trial:
    """Grades a stored attempt, once more after an error, and stores the grade."""
    grade = grade_stored(session, cell, attempt, target.grade_fingerprint)
    if grade.status == "error" and session.project.settings.retries.trials:
        if grade.judge_spend:
            _save_grade(session, attempt, grade)
        grade = grade_stored(session, cell, attempt, target.grade_fingerprint)
    _save_grade(session, attempt, grade)
    return Trial(attempt, grade)


def _attempt_and_save(session: Session, slot: Slot, record: AttemptRecord) -> Trial:
    """Stores the attempt, and its grade if that needs the attempt's own sandbox."""
    cell, begun = slot.cell, _blank_attempt(session, slot)
    saved: Trial | None = None
    try:
        if record.stop is None:
            require_servers(session, cell, slot.base)
            with agent_at_work(session, cell, slot.number, record) as sandbox:
                saved = Trial(_save(session, cell, begun, record), None)
                if slot.target.in_place and saved.attempt.own_status is None:
                    fingerprint = slot.target.grade_fingerprint
                    grade = grade_in_place(session, cell, saved.attempt, fingerprint, sandbox)
                    _save_grade(session, saved.attempt, grade)
                    saved = Trial(saved.attempt, grade)
    except BrokenByChange as broken:
        record.stop = Stop("broken_server", str(broken))
    except SandboxError as error:
        in_setup = isinstance(error, SetupError) and record.transcript is None
        in_setup &= isinstance(error, ServerError) or not is_passing_trouble(str(error))
        # An agent that has already failed gets no second chance from a fault that came after.
        if not (record.stop and WHOSE_FAULT[record.stop.ending].status == "failed"):
            record.stop = Stop("setup_fault" if in_setup else "sandbox_fault", str(error))
            record.lasting_fault = error.lasting
    except StoreError:
        raise
    except Exception as error:
        # Whatever ends the run, what the attempt has spent is recorded.
        if not saved and record.spend != ():
            record.stop = Stop("sandbox_fault", f"ci-evals failed: {error!r}")
            if isinstance(error, Interrupted):
                record.stop = Stop("interrupted", "The run was interrupted.")
            _save(session, cell, begun, record)
        raise
    return saved or Trial(_save(session, cell, begun, record), None)


def _reason_not_to_start(session: Session, cell: Cell) -> Stop | None:
    caller = cell.variant.caller
    if caller and (refusal := session.gateway.refusal_of(caller)):
        return refusal
    if names := missing_key(cell.variant.provider, session.context.environment):
        return Stop("account_refusal", f"{names} is not set.")
    if cell.variant.model and session.gateway.budget.used_up:
        return Stop("run_usd", session.gateway.budget.complaint)
    return None


def _blank_attempt(session: Session, slot: Slot) -> Attempt:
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
        sandbox=session.backend.kind,
        limits=slot.cell.limits,
        started_at=now(),
        ending="interrupted",
    )


def _save(session: Session, cell: Cell, begun: Attempt, record: AttemptRecord) -> Attempt:
    """Scrubs what an attempt has left, and stores it."""
    assert record.stop
    scrub, reading = session.secret_scrubber.text, record.reading
    attempt = begun.model_copy(
        update={
            "agent_version": record.version,
            "duration_s": round(record.duration, 3),
            "ending": record.stop.ending,
            "reason": scrub(record.stop.reason)[:_LONGEST_REASON],
            "blocked_hosts": tuple(map(scrub, record.blocked_hosts)),
            "graded_anyway": isinstance(cell.eval, HarborTask)
            and record.stop.ending in _HARBOR_GRADES,
            "turns": record.turns,
            "retried_requests": record.retries,
            "spend": record.spend,
            "answer": scrub(reading.answer)[:_LONGEST_ANSWER],
            "commands": tuple(
                scrub(each)[:_LONGEST_COMMAND] for each in reading.commands[:_MOST_COMMANDS]
            ),
        }
    )
    files = dict(record.files)
    if record.transcript is not None:
        steps = json.dumps(trajectory(attempt, cell.eval.prompt, reading)).encode()
        files[TRANSCRIPT_FILE] = compress(record.transcript)
        files[TRAJECTORY_FILE] = compress(session.secret_scrubber.bytes(steps))
    save(session.context, session.store, lambda store: store.add(attempt, files))
    return attempt


def _save_grade(session: Session, attempt: Attempt, grade: Grade) -> None:
    save(session.context, session.store, lambda store: store.add_grade(attempt, grade))
