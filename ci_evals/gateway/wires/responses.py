"""OpenAI's Responses API."""

import re
from collections.abc import Iterator

from ci_evals.gateway.wires.chat import openai_usage
from ci_evals.gateway.wires.format import Fragment, Json, WireFormat, table

_OPENING = ("response.created", "response.queued", "response.in_progress", "keepalive")


def _fragments(event: Json) -> Iterator[Fragment]:
    kind = str(event.get("type"))
    if kind.endswith(".delta") and "delta" in event:
        part = event.get("item_id"), event.get("content_index"), event.get("summary_index")
        yield Fragment((kind, *part), event, "delta", "_call" in kind)


def _block(event: Json) -> str | None:
    reason = table(table(event, "response") or event, "incomplete_details").get("reason")
    return "content_filter" if reason == "content_filter" else None


FORMAT = WireFormat(
    path=re.compile(r"(?:/v1)?(?P<rest>/responses(?:/compact|(?P<free>/input_tokens))?)"),
    usage=lambda counts: openai_usage(counts, "input_tokens", "output_tokens"),
    is_end=lambda event: event.get("type") in ("response.completed", "response.incomplete"),
    history="input",
    fragments=_fragments,
    is_opening=lambda event: event.get("type") in _OPENING,
    block=_block,
)
