"""OpenAI's Responses API."""

import re

from ci_evals.gateway.wires.chat import openai_usage
from ci_evals.gateway.wires.format import Json, WireFormat
from ci_evals.model.variant import Caller


def _probe(caller: Caller, prompt: str, tokens: int) -> tuple[str, Json]:
    said = [{"role": "user", "content": prompt}]
    return "/responses", {"model": caller.model, "input": said, "max_output_tokens": tokens}


FORMAT = WireFormat(
    path=re.compile(r"(?:/v1)?(?P<rest>/responses(?:/compact|(?P<free>/input_tokens))?)"),
    usage=lambda counts: openai_usage(counts, "input_tokens", "output_tokens"),
    is_end=lambda event: event.get("type") in ("response.completed", "response.incomplete"),
    probe=_probe,
)
