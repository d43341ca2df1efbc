"""Google's Gemini API."""

import re
from collections.abc import Iterator

from ci_evals.gateway.wires.format import Fragment, Json, WireFormat, any_has, count, table, tables
from ci_evals.model.usage import Usage

_BLOCKS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_VERSION = re.compile(r"/v1(alpha|beta)?$")


def _root(base: str, called: re.Match[str]) -> str:
    stated = _VERSION.search(base)
    return _VERSION.sub("", base) + (called["version"] or (stated[0] if stated else "/v1beta"))


def _usage(counts: Json) -> Usage:
    read = count(counts, "cachedContentTokenCount")
    sent = count(counts, "promptTokenCount") + count(counts, "toolUsePromptTokenCount")
    output = count(counts, "candidatesTokenCount") + count(counts, "thoughtsTokenCount")
    return Usage(input=max(0, sent - read), cache_read=read, output=output)


def _is_end(event: Json) -> bool:
    blocked = "blockReason" in table(event, "promptFeedback")
    return blocked or any_has(event, "candidates", "finishReason")


def _fragments(event: Json) -> Iterator[Fragment]:
    for candidate in tables(event, "candidates"):
        for part in tables(table(candidate, "content"), "parts"):
            # A thought, or a part with a signature, goes back to the provider as it came.
            if part.keys() == {"text"}:
                yield Fragment(candidate.get("index"), part, "text", False)


def _block(event: Json) -> object:
    reasons = (each.get("finishReason") for each in tables(event, "candidates"))
    stopped = next((each for each in reasons if each in _BLOCKS), None)
    return table(event, "promptFeedback").get("blockReason") or stopped


FORMAT = WireFormat(
    path=re.compile(
        r"(?P<version>/v1(?:alpha|beta)?)?(?P<rest>/models/(?P<model>\w[\w.-]*):"
        r"(?:generateContent|streamGenerateContent|(?P<free>countTokens)))"
    ),
    usage=_usage,
    is_end=_is_end,
    history="contents",
    fragments=_fragments,
    block=_block,
    root=_root,
    key_headers=lambda key: {"x-goog-api-key": key},
    usage_at_end=False,
)
