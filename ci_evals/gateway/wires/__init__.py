"""The wire formats that the gateway speaks, a module for each."""

from ci_evals.gateway.wires import chat, gemini, messages, responses
from ci_evals.gateway.wires.format import WireFormat
from ci_evals.model.variant import Wire

FORMATS: dict[Wire, WireFormat] = {
    "messages": messages.FORMAT,
    "responses": responses.FORMAT,
    "chat": chat.FORMAT,
    "gemini": gemini.FORMAT,
}
