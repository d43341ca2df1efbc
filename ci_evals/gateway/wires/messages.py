"""Anthropic's Messages API."""

import re
from collections.abc import Iterator

from ci_evals.gateway.wires.format import Fragment, Json, WireFormat, count, table
from ci_evals.model.usage import Usage
from ci_evals.model.variant import Caller


def _usage(counts: Json) -> Usage:
    return Usage(
        input=count(counts, "input_tokens"),
        cache_read=count(counts, "cache_read_input_tokens"),
        cache_write=count(counts, "cache_creation_input_tokens"),
        output=count(counts, "output_tokens"),
    )


def _fragments(event: Json) -> Iterator[Fragment]:
    delta = table(event, "delta")
    for field in ("text", "thinking", "partial_json"):
        if field in delta:
            yield Fragment((event.get("index"), field), delta, field, field == "partial_json")


def _probe(caller: Caller, prompt: str, tokens: int) -> tuple[str, Json]:
    said = [{"role": "user", "content": prompt}]
    return "/messages", {"model": caller.model, "messages": said, "max_tokens": tokens}


FORMAT = WireFormat(
    path=re.compile(r"(?:/v1)?(?P<rest>/messages(?P<free>/count_tokens)?)"),
    usage=_usage,
    is_end=lambda event: event.get("type") == "message_stop",
    probe=_probe,
    history="messages",
    fragments=_fragments,
    root=lambda base, _: base.removesuffix("/v1") + "/v1",
    key_headers=lambda key: {"x-api-key": key},
)
