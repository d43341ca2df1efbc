"""Anthropic's Messages API."""

import re
from collections.abc import Iterator

from ci_evals.gateway.wires.format import Fragment, Json, WireFormat, count, table
from ci_evals.model.usage import Usage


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


def _block(event: Json) -> str | None:
    end = table(event, "delta") or event
    if end.get("stop_reason") != "refusal":
        return None
    return f"refusal ({table(end, 'stop_details').get('category') or 'no category'})"


FORMAT = WireFormat(
    path=re.compile(r"(?:/v1)?(?P<rest>/messages(?P<free>/count_tokens)?)"),
    usage=_usage,
    is_end=lambda event: event.get("type") == "message_stop",
    history="messages",
    fragments=_fragments,
    is_opening=lambda event: event.get("type") in ("message_start", "ping"),
    block=_block,
    root=lambda base, _: base.removesuffix("/v1") + "/v1",
    key_headers=lambda key: {"x-api-key": key},
)
