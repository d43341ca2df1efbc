"""OpenAI's Responses API."""

import re
from collections.abc import Iterator

from ci_evals.gateway.wires.chat import openai_usage
from ci_evals.gateway.wires.format import Fragment, Json, WireFormat
from ci_evals.model.variant import Caller


def _fragments(event: Json) -> Iterator[Fragment]:
    kind = str(event.get("type"))
    if kind.endswith(".delta") and "delta" in event:
        part = event.get("item_id"), event.get("content_index"), event.get("summary_index")
        yield Fragment((kind, *part), event, "delta", "_call" in kind)


def _probe(caller: Caller, prompt: str, tokens: int) -> tuple[str, Json]:
    said = [{"role": "user", "content": prompt}]
    return "/responses", {"model": caller.model, "input": said, "max_output_tokens": tokens}


FORMAT = WireFormat(
    path=re.compile(r"(?:/v1)?(?P<rest>/responses(?:/compact|(?P<free>/input_tokens))?)"),
    usage=lambda counts: openai_usage(counts, "input_tokens", "output_tokens"),
    is_end=lambda event: event.get("type") in ("response.completed", "response.incomplete"),
    probe=_probe,
    history="input",
    fragments=_fragments,
)
