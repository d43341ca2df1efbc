"""A dialogue in Anthropic's Messages API."""

import json
from collections.abc import Sequence
from contextlib import suppress

from ci_evals.gateway.dialogue.terms import Said, Terms, Use
from ci_evals.gateway.wires.format import Json, tables

# The API needs a limit, and every model since Claude 4 takes this one.
_MOST_TOKENS = 32_000


def request(terms: Terms, history: list[Json]) -> tuple[str, Json]:
    """It never insists on a tool call, which the newest models refuse."""
    *earlier, last = history
    # Without the mark, each turn would pay the full price for all that came before it.
    marked = last["content"][-1] | {"cache_control": {"type": "ephemeral"}}
    return "/messages", {
        "model": terms.model,
        "system": terms.system,
        "messages": [*earlier, last | {"content": [*last["content"][:-1], marked]}],
        "tools": [
            {"name": each.name, "description": each.description, "input_schema": each.parameters}
            for each in terms.tools
        ],
        "temperature": terms.temperature,
        "output_config": terms.effort and {"effort": terms.effort},
        "max_tokens": terms.max_tokens or _MOST_TOKENS,
        "stream": True,
    }


def user(text: str) -> Json:
    return {"role": "user", "content": [{"type": "text", "text": text}]}


def results(results: Sequence[tuple[Use, str]]) -> list[Json]:
    blocks = [
        {"type": "tool_result", "tool_use_id": use.id, "content": text} for use, text in results
    ]
    return [{"role": "user", "content": blocks}]


def said(events: Sequence[Json]) -> Said:
    blocks: dict[object, Json] = dict(enumerate(tables(events[0], "content")))
    for event in events:
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event.get("type") == "content_block_delta":
            block = blocks[event["index"]]
            for key in ("text", "thinking", "signature", "partial_json"):
                if piece := event["delta"].get(key):
                    block[key] = block.get(key, "") + piece
    uses = []
    for block in (each for each in blocks.values() if each["type"] == "tool_use"):
        arguments = block.pop("partial_json", None) or block["input"]
        with suppress(ValueError, TypeError):
            block["input"] = json.loads(arguments)
        uses.append(Use(block["id"], block["name"], arguments))
    # The API refuses an empty text, and an empty message.
    content = [each for each in blocks.values() if each["type"] != "text" or each["text"].strip()]
    return Said(
        "".join(each.get("text", "") for each in content),
        "".join(each.get("thinking", "") for each in content),
        uses,
        [{"role": "assistant", "content": content}] if content else [],
    )
