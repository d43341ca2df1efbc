"""An attempt's side of replay: the recordings that it is given, and the one that it leaves."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from ci_evals.agents.registry import is_recorded
from ci_evals.analysis.slots import cell_trials
from ci_evals.gateway.replay.comparer import Comparer
from ci_evals.gateway.replay.recording import Exchange, decode_recording, encode_recording
from ci_evals.gateway.replay.replayer import Replayer
from ci_evals.gateway.ticket import Ticket
from ci_evals.model.trial import Attempt, Replay, now
from ci_evals.planning.recordings import recorded_elsewhere
from ci_evals.runner.session import Session
from ci_evals.runner.slot import Slot
from ci_evals.runner.world import secrets_of
from ci_evals.store.layout import RECORDING_FILE


@dataclass(frozen=True)
class Sources:
    """The stored attempts whose recordings one attempt may replay, the preferred first."""

    own: list[Attempt] = field(default_factory=list)
    """The slot's own earlier attempts, which a limit, a fault or a signal stopped."""
    others: list[Attempt] = field(default_factory=list)
    slots: tuple[int, ...] = ()
    """The slots of the set for which other versions have recordings."""

    def __bool__(self) -> bool:
        return bool(self.own or self.others)


def sources_of(session: Session, slot: Slot) -> Sources:
    cell, target = slot.cell, slot.target
    if not is_recorded(cell.variant) or cell.variant.name in session.not_replayed:
        return Sources()
    trials = cell_trials(session.store.histories(target.attempt_fingerprint), target, slot.set)
    if slot.repeats:
        return Sources(trials.to_continue(slot.number)[::-1], [slot.repeats])
    elsewhere = recorded_elsewhere(session.store, cell, trials, slot.replay_from)
    others = [each for each in elsewhere if each.slot == slot.number]
    slots = tuple(sorted({each.slot for each in elsewhere})) if others else ()
    return Sources(trials.to_continue(slot.number)[::-1], others, slots)


def replayer_for(session: Session, slot: Slot, sources: Sources, version: str | None) -> Replayer:
    """A replayer with those of the sources' recordings that this version of the agent made."""
    secrets = secrets_of(session, slot.cell)
    recordings: dict[str, list[Exchange]] = {}
    for attempt in (
        each for each in (*sources.own, *sources.others) if each.agent_version == version
    ):
        try:
            content = session.store.read(attempt, RECORDING_FILE)
            if content is None:
                raise ValueError("it is missing")
            recordings[attempt.id] = decode_recording(content, secrets.unseal)
        except ValueError as error:
            cause = str(error).partition("\n")[0]
            session.note(f"The recording of the trial {attempt.id} can't be replayed: {cause}.")

    def hide(text: str) -> str:
        sealed = secrets.seal(text.encode(errors="surrogatepass"))
        return session.secret_scrubber.bytes(sealed).decode(errors="surrogatepass")

    def is_file_text(pieces: Collection[str]) -> bool:
        return session.workspaces.file_text(slot.cell).holds_any(pieces)

    return Replayer(recordings, Comparer(is_file_text, hide))


def recording_of(session: Session, slot: Slot, replayer: Replayer) -> tuple[bytes, datetime] | None:
    """The attempt's recording as a file, and the time of its oldest response."""
    seal, scrub = secrets_of(session, slot.cell).seal, session.secret_scrubber.bytes
    content = encode_recording(replayer.exchanges, seal, scrub)
    oldest = min((each.time for each in replayer.exchanges), default=now())
    return (content, oldest) if content else None


def replay_of(session: Session, ticket: Ticket, sources: Sources) -> Replay | None:
    """What the attempt took from its sources, for its record."""
    replayer, scrub = ticket.replayer, session.secret_scrubber.text
    if not (replayer and sources):
        return None
    fork = replayer.fork
    if fork:
        fork = fork.model_copy(update={"command": scrub(fork.command), "diff": scrub(fork.diff)})
    kept = (each.id for each in sources.own if replayer.kept_to(each.id) and not replayer.rejected)
    conversation = replayer.conversation
    same = (each.replay for each in sources.others if each.conversation == conversation)
    earlier = (each.fork or each.earlier_fork for each in same if each and conversation)
    return Replay(
        earlier_fork=next(earlier, None),
        turns=replayer.turns,
        fork=fork,
        paid=ticket.paid,
        slots=sources.slots,
        continues=tuple(kept),
        rejected=replayer.rejected,
    )
