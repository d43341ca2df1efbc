"""Anthropic's Messages API."""

import re

from ci_evals.gateway.wires.format import Json, WireFormat, count
from ci_evals.model.usage import Usage
from ci_evals.model.variant import Caller


def _usage(counts: Json) -> Usage:
    return Usage(
        input=count(counts, "input_tokens"),
        cache_read=count(counts, "cache_read_input_tokens"),
        cache_write=count(counts, "cache_creation_input_tokens"),
        output=count(counts, "output_tokens"),
    )


def _probe(caller: Caller, prompt: str, tokens: int) -> tuple[str, Json]:
    said = [{"role": "user", "content": prompt}]
    return "/messages", {"model": caller.model, "messages": said, "max_tokens": tokens}


FORMAT = WireFormat(
    path=re.compile(r"(?:/v1)?(?P<rest>/messages(?P<free>/count_tokens)?)"),
    usage=_usage,
    is_end=lambda event: event.get("type") == "message_stop",
    probe=_probe,
    root=lambda base, _: base.removesuffix("/v1") + "/v1",
    key_headers=lambda key: {"x-api-key": key},
)
