"""How an attempt ended, from what the gateway and the sandbox saw. `WHOSE_FAULT` takes it on."""

from dataclasses import dataclass

from ci_evals.gateway.ticket import Ticket, Verdict

_PROVIDER_SILENCE = 120


@dataclass(frozen=True)
class Exit:
    code: int | None
    """None if the agent was stopped."""
    timeout: float
    silence: float
    """For how long the provider had left a request unanswered, at that moment."""
    last_words: str
    installed: bool
    """Whether the agent is a CLI that we installed."""
    turns: int


def ending_of(exit: Exit, ticket: Ticket | None) -> Verdict:
    if ticket and ticket.verdict:
        return ticket.verdict
    # Some agents exit 0 when their model fails them, and that half-done work isn't theirs.
    if ticket and ticket.trouble:
        return ticket.trouble
    if exit.code is None:
        if exit.silence >= min(exit.timeout / 2, _PROVIDER_SILENCE):
            return "provider_fault", f"The provider was silent for {exit.silence:.0f} s."
        return "timeout", f"The agent took over {exit.timeout:g} s."
    if exit.code == 0:
        return "finished", ""
    if exit.installed and not (ticket.requests if ticket else exit.turns):
        reason = f"The agent's CLI exited with {exit.code} before it called its model."
        return "sandbox_fault", f"{reason}\n{exit.last_words}".strip()
    return "exit_code", f"The agent exited with {exit.code}.\n{exit.last_words}".strip()
