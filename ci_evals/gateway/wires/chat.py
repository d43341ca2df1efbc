"""OpenAI's Chat Completions API, which most other servers offer too."""

import re
from collections.abc import Iterator

from ci_evals.gateway.wires.format import Fragment, Json, WireFormat, any_has, count, table, tables
from ci_evals.model.usage import Usage
from ci_evals.model.variant import Caller


def openai_usage(counts: Json, prompt: str, completion: str) -> Usage:
    """Token counts in either of OpenAI's formats, which differ only in two names."""
    details = table(counts, f"{prompt}_details")
    read, write = count(details, "cached_tokens"), count(details, "cache_write_tokens")
    sent = count(counts, prompt)
    # Some compatible servers count reasoning in the total alone.
    output = max(count(counts, completion), count(counts, "total_tokens") - sent)
    fresh = max(0, sent - read - write)
    return Usage(input=fresh, cache_read=read, cache_write=write, output=output)


def _asking_for_usage(body: Json) -> Json:
    options = table(body, "stream_options")
    if options.get("include_usage"):
        return {}
    return {"stream_options": options | {"include_usage": True}}


def _fragments(event: Json) -> Iterator[Fragment]:
    for choice in tables(event, "choices"):
        delta, number = table(choice, "delta"), choice.get("index")
        for field in ("content", "reasoning_content", "reasoning"):
            if field in delta:
                yield Fragment((number, field), delta, field, False)
        for call in tables(delta, "tool_calls"):
            # Some servers number no call, and send each whole.
            of = number, call.get("index", call.get("id"))
            yield Fragment(of, table(call, "function"), "arguments", True)


def _probe(caller: Caller, prompt: str, tokens: int) -> tuple[str, Json]:
    said, cap = [{"role": "user", "content": prompt}], caller.provider.chat_token_cap
    return "/chat/completions", {"model": caller.model, "messages": said, cap: tokens}


FORMAT = WireFormat(
    path=re.compile(r"(?:/v1|/v1beta/openai)?(?P<rest>/chat/completions)"),
    usage=lambda counts: openai_usage(counts, "prompt_tokens", "completion_tokens"),
    is_end=lambda event: any_has(event, "choices", "finish_reason"),
    probe=_probe,
    history="messages",
    fragments=_fragments,
    last_data=b"[DONE]",
    usage_at_end=False,
    asking_for_usage=_asking_for_usage,
    flaw=lambda response: None if response.get("choices") else "The response has no choices.",
)
