"""OpenAI's Chat Completions API, which most other servers offer too."""

import re
from collections.abc import Iterator

from ci_evals.gateway.wires.format import Fragment, Json, WireFormat, any_has, count, table, tables
from ci_evals.model.usage import Usage

_OTHER_READS = ("num_cached_tokens", "cached_tokens", "prompt_cache_hit_tokens")


def openai_usage(counts: Json, prompt: str, completion: str) -> Usage:
    """Token counts in either of OpenAI's formats, which differ only in two names."""
    details = table(counts, f"{prompt}_details")
    read, write = count(details, "cached_tokens"), count(details, "cache_write_tokens")
    # Mistral, Moonshot and DeepSeek each have a name of their own for cached tokens.
    read = read or max(count(counts, each) for each in _OTHER_READS)
    sent = count(counts, prompt)
    # Some compatible servers count reasoning in the total alone.
    output = max(count(counts, completion), count(counts, "total_tokens") - sent)
    # OpenRouter reports Gemini's newly cached tokens as both read and written.
    write = min(write, max(0, sent - read))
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


def _is_opening(event: Json) -> bool:
    deltas = (table(choice, "delta") for choice in tables(event, "choices"))
    said = any(value for delta in deltas for name, value in delta.items() if name != "role")
    return not (said or event.get("usage") or any_has(event, "choices", "finish_reason"))


def _block(event: Json) -> str | None:
    reasons = (str(each.get("finish_reason")) for each in tables(event, "choices"))
    return next((each for each in reasons if each.startswith("content_filter")), None)


FORMAT = WireFormat(
    path=re.compile(r"(?:/v1|/v1beta/openai)?(?P<rest>/chat/completions)"),
    usage=lambda counts: openai_usage(counts, "prompt_tokens", "completion_tokens"),
    is_end=lambda event: any_has(event, "choices", "finish_reason"),
    history="messages",
    fragments=_fragments,
    is_opening=_is_opening,
    block=_block,
    last_data=b"[DONE]",
    usage_at_end=False,
    asking_for_usage=_asking_for_usage,
    flaw=lambda response: None if response.get("choices") else "The response has no choices.",
)
