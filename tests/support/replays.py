"""Replays of a chat whose user messages stand for what commands printed, with no sandbox."""

import json

from ci_evals.gateway.replay.comparer import Comparer
from ci_evals.gateway.replay.recording import (
    Conversation,
    Exchange,
    decode_recording,
    encode_recording,
)
from ci_evals.gateway.replay.replayer import Replayer
from ci_evals.gateway.routing import Request
from ci_evals.model.trial import Spend, now
from ci_evals.model.usage import Usage

SPEND = Spend(model="m", requests=1, usage=Usage(), list_cost_usd=0)


def request(*texts, **settings):
    messages = [{"role": "user", "content": e} if isinstance(e, str) else e for e in texts]
    fields = {"model": "m", "messages": messages, **settings}
    return Request("chat", "http://x/completions", "m", b"", fields, False, False, False)


def replayer(*recordings, run_control=lambda *_: None, **options):
    decoded = {str(n): decode_recording(each, bytes) for n, each in enumerate(recordings)}
    return Replayer(decoded, Comparer(lambda pieces: False, str, **options), run_control)


def ask(memory, model, *texts, **settings):
    """The answer that the agent gets, as the gateway would give it."""
    asked = request(*texts, **settings)
    if recorded := memory.take(asked):
        return json.loads(memory.serve(recorded))
    asked = memory.for_provider(asked)
    answer = json.dumps(model([each["content"] for each in asked.fields["messages"]])).encode()
    memory.record(Exchange(Conversation.of(asked), answer, False, SPEND, 0, 1, now()))
    return json.loads(memory.for_agent("chat", answer, streamed=False))


def saved(memory):
    return encode_recording(memory.exchanges, bytes, bytes)
