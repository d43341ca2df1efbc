"""The APIs for calling a model, a module for each."""

from ci_evals.gateway.apis import chat, gemini, messages, responses
from ci_evals.gateway.apis.protocol import Api
from ci_evals.model.variant import Wire

APIS: dict[Wire, Api] = {
    "messages": messages.API,
    "responses": responses.API,
    "chat": chat.API,
    "gemini": gemini.API,
}
