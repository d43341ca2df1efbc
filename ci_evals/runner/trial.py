"""A trial from start to store: the attempt is saved first, and then graded."""

import json
from collections.abc import Callable
from contextlib import suppress

from ci_evals.agents.atif import trajectory
from ci_evals.agents.calls import normalised_calls
from ci_evals.agents.registry import BUILT_IN, is_recorded
from ci_evals.config.secrets import missing_key
from ci_evals.errors import (
    GraderError,
    Interrupted,
    SandboxError,
    ServerError,
    SetupError,
    StoreError,
)
from ci_evals.gateway.budget import Reservation
from ci_evals.gateway.ticket import Stop, Ticket
from ci_evals.graders.judge import Judge
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Target
from ci_evals.model.trial import WHOSE_FAULT, Attempt, Grade, Trial, new_id, now
from ci_evals.runner.attempt import AttemptRecord, agent_at_work
from ci_evals.runner.disk import save, shortage
from ci_evals.runner.grade import grade_in_place, grade_stored
from ci_evals.runner.mcp import BrokenByChange, require_servers
from ci_evals.runner.replay import Sources, recording_of, replay_of, sources_of
from ci_evals.runner.session import Session
from ci_evals.runner.slot import Slot
from ci_evals.store.compression import compress
from ci_evals.store.layout import RECORDING_FILE, TRAJECTORY_FILE, TRANSCRIPT_FILE
from ci_evals.workspace.install_faults import is_passing_trouble

_LONGEST_ANSWER = 100_000
_LONGEST_REASON = 4000
_LONGEST_COMMAND = 2000
_MOST_COMMANDS = 500


def run_trial(session: Session, slot: Slot, retrying: Callable[[Trial], None]) -> Trial:
    """Fills a slot, replaying what it can.

    After a fault that isn't the agent's it tries again, up to `retries.trials` times, and each try
    goes on from the recording of the one before.
    """
    retries_left = session.project.settings.retries.trials
    budget, caller = session.gateway.budget, slot.cell.variant.caller
    reservation = Reservation(caller and caller.name, slot.estimate, slot.cell.limits.trial_usd)
    trial, admitted = None, False
    try:
        while True:
            if complaint := shortage(session.context):
                raise StoreError(complaint)
            # A judge can grade in place only now, so such a trial must wait for a run that has one.
            needs_judge = session.replay_only and slot.target.in_place and slot.cell.judge
            sources = Sources() if needs_judge else sources_of(session, slot)
            record = AttemptRecord(_ticket(session, slot.cell, reservation), sources)
            # One with recordings may need no model, so it asks the budget only when it forks.
            record.stop = None if sources else _reason_not_to_start(session, slot.cell, reservation)
            record.stop = record.stop or _judge_refusal(session, slot.cell)
            trial = _attempt_and_save(session, slot, record)
            attempt = trial.attempt
            if attempt.own_status is None and not slot.target.in_place:
                if not (session.replay_only and slot.cell.judge):
                    trial = grade_and_save(session, slot.cell, slot.target, attempt)
                return trial
            if attempt.replay and attempt.replay.rejected:
                _stop_replaying(session, attempt)
            elif attempt.ending == "run_usd" and sources and not (admitted or session.replay_only):
                # Its turn may come once the trials that are under way have ended.
                admitted = not budget.used_up and budget.admit(reservation, session.context.stop)
                if not admitted or budget.used_up:
                    return trial
            elif WHOSE_FAULT[attempt.ending].retry and retries_left and not record.lasting_fault:
                retries_left -= 1
                retrying(trial)
            else:
                return trial
            if session.context.stop.is_set():
                return trial
    finally:
        budget.release(
            reservation, finished=trial is not None and trial.attempt.own_status != "error"
        )


def _ticket(session: Session, cell: Cell, reservation: Reservation) -> Ticket | None:
    """The attempt's ticket, unless its agent calls no model or bypasses the gateway."""
    caller = cell.variant.caller
    if not (caller and is_recorded(cell.variant)):
        return None
    ticket = Ticket(caller, session.gateway.budget, cell.limits, one_turn=cell.eval.one_turn)
    ticket.disabled_tools, ticket.reservation = cell.variant.disabled_tools, reservation
    ticket.has_dialogue = cell.variant.agent == "shell"
    ticket.keeps_to_one_model = cell.variant.agent in BUILT_IN and cell.variant.agent != "command"
    ticket.stays_offline = session.replay_only
    return ticket


def _stop_replaying(session: Session, attempt: Attempt) -> None:
    session.not_replayed.add(attempt.variant)
    session.note(
        f"{attempt.reason} So {attempt.eval} is drawn again whole, and `{attempt.variant}` is not "
        "replayed for the rest of this run."
    )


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
            with agent_at_work(session, slot, record) as sandbox:
                saved = Trial(_save(session, slot, begun, record), None)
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
            _save(session, slot, begun, record)
        raise
    return saved or Trial(_save(session, slot, begun, record), None)


def _reason_not_to_start(session: Session, cell: Cell, reservation: Reservation) -> Stop | None:
    """Why an attempt that will need its model can't have it. It may wait for the budget first."""
    caller, budget = cell.variant.caller, session.gateway.budget
    if session.replay_only and cell.judge and cell.eval.grade == "in-place":
        return Stop("run_usd", "Its graders need the judge, and this run may only replay.")
    if not caller:
        return None
    if session.replay_only:
        return Stop("run_usd", "It has no recording, and this run may only replay.")
    if names := missing_key(caller.provider, session.context.environment):
        return Stop("account_refusal", f"{names} is not set.")
    if not budget.admit(reservation, session.context.stop) or budget.used_up:
        return Stop("run_usd", budget.stop_reason)
    return session.gateway.refusal_of(caller)


def _judge_refusal(session: Session, cell: Cell) -> Stop | None:
    """Why the judge could never grade an attempt that is about to be paid for, if it couldn't.

    One small request of each run finds that out. An outage is no reason, since it will pass.
    """
    judging, gateway = cell.judge, session.gateway
    if (
        not (judging and cell.variant.model)
        or session.replay_only
        or missing_key(judging.provider, gateway.environment)
    ):
        return None

    def probe() -> None:
        with suppress(GraderError):
            Judge(gateway, judging, session.context.stop).probe()

    session.judges.get((judging.provider.name, judging.model), probe)
    refusal = gateway.refusal_of(judging)
    return refusal and refusal._replace(
        reason=f"The judge can't be used, so no agent ran. {refusal.reason}"
    )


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
        commit=slot.commit,
        sandbox=session.backend.kind,
        limits=slot.cell.limits,
        started_at=now(),
        ending="interrupted",
    )


def _save(session: Session, slot: Slot, begun: Attempt, record: AttemptRecord) -> Attempt:
    """Scrubs what an attempt has left, and stores it."""
    assert record.stop
    cell, ticket = slot.cell, record.ticket
    scrub, reading, files = session.secret_scrubber.text, record.reading, dict(record.files)
    recorded_since = None
    if ticket and ticket.replayer and (recording := recording_of(session, slot, ticket.replayer)):
        files[RECORDING_FILE], recorded_since = recording
    attempt = begun.model_copy(
        update={
            "agent_version": record.version,
            "duration_s": round(record.duration, 3),
            "ending": record.stop.ending,
            "reason": scrub(record.stop.reason)[:_LONGEST_REASON],
            "blocked_hosts": tuple(map(scrub, record.blocked_hosts)),
            "graded_anyway": record.stop.ending in cell.eval.graded_after,
            "recorded_since": recorded_since,
            "replay": replay_of(session, ticket, record.sources) if ticket else None,
            "conversation": ticket.replayer.conversation if ticket and ticket.replayer else None,
            "turns": record.turns,
            "retried_requests": record.retries,
            "spend": record.spend,
            "answer": scrub(reading.answer)[:_LONGEST_ANSWER],
            "skills_loaded": tuple(
                sorted({name for each in normalised_calls(reading, cell) for name in each.skills})
            ),
            "commands": tuple(
                scrub(each)[:_LONGEST_COMMAND] for each in reading.commands[:_MOST_COMMANDS]
            ),
        }
    )
    # A replay that stopped where it would have had to pay holds nothing that isn't stored already.
    if attempt.ending == "run_usd" and (
        session.replay_only or (attempt.replay and not attempt.replay.paid)
    ):
        return attempt
    if record.transcript is not None:
        steps = json.dumps(trajectory(attempt, cell.eval.prompt, reading)).encode()
        files[TRANSCRIPT_FILE] = compress(record.transcript)
        files[TRAJECTORY_FILE] = compress(session.secret_scrubber.bytes(steps))
    save(session.context, session.store, lambda store: store.add(attempt, files))
    return attempt


def _save_grade(session: Session, attempt: Attempt, grade: Grade) -> None:
    save(session.context, session.store, lambda store: store.add_grade(attempt, grade))
